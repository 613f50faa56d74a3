#pragma once

#include <array>

#include "core/memory/sge_list.hpp"
#include "core/queues/receive_queue.hpp"
#include "core/transport/environment.hpp"

namespace softhca::transport {

class Shard;

/// Why a responder did not execute a request. The fault decides the NAK, the event and the status.
struct Rejection {
  enum class Fault : std::uint8_t {
    kNoReceive,       ///< Not fatal: the requester is told to try again.
    kInvalidRequest,  ///< An opcode that is out of order or not enabled.
    kInvalidAccess,   ///< A bad length, alignment or depth.
    kAccess,          ///< The remote key does not allow it.
    kReceiveTooSmall,
    kBadReceive,   ///< The keys of the receive request do not allow it.
    kNoSuchQueue,  ///< The XRC domain has no such shared receive queue.
  };
  Fault fault;
  Cause cause;
};

/// What a fatal fault leads to, as on hardware.
struct Consequence {
  wire::NakCode nak;
  /// For the receive request in use, if there is one.
  ibv_wc_status status;
  ibv_event_type event;
};

Consequence consequence_of(Rejection::Fault fault);

template <typename T = void>
using Executed = tl::expected<T, Rejection>;

inline tl::unexpected<Rejection> reject(Rejection::Fault fault, const Cause& cause) {
  return tl::unexpected{Rejection{fault, cause}};
}

/// Whether requests of this kind bring data, and need no reply but an acknowledgement.
inline bool is_placed(wire::Kind kind) {
  return kind == wire::Kind::kSend || kind == wire::Kind::kWrite;
}

/// Where requests land: a receive queue, its completion queue, and a domain for remote keys.
struct Target {
  ReceiveQueue* receives = nullptr;
  CompletionQueue* completions = nullptr;
  Accessor accessor;
};

/// Puts the data of requests into memory and completes receives. It knows nothing of sequence
/// numbers or acknowledgements: the responder hands it each packet once, in order.
///
/// A function that returns false has refused the request, and rejection() then says why.
class Placement {
 public:
  Placement(Shard& shard, const Target& target)
      : shard_{shard}, target_{target}, receiver_{target.receives->domain(), target.accessor.qp} {}

  const Target& target() const { return target_; }

  const Rejection& rejection() const { return rejection_; }
  /// For the caller's own checks too. Returns false.
  [[gnu::cold]] bool refuse(Rejection::Fault fault, const Cause& cause);

  /// For a send or a write. `opcode` is the packet's, which a caller may know as a constant.
  [[nodiscard]] bool place(const Arrival& packet, wire::Opcode opcode) {
    return opcode.kind() == wire::Kind::kSend ? send(packet) : write(packet, opcode);
  }
  /// The same for a message of one packet, while no receive is held.
  [[nodiscard]] bool place_whole(const Arrival& packet, wire::Opcode opcode) {
    return opcode.kind() == wire::Kind::kSend ? send_whole(packet, opcode) : write(packet, opcode);
  }
  /// Executes a request that has a reply, but only checks a read. `found` is for an atomic. A flush
  /// has succeeded only once the extents that it adds to `write_back` are written back.
  [[nodiscard]] bool execute(const Arrival& packet, std::uint64_t& found,
                             WriteBack* write_back = nullptr);
  [[nodiscard]] bool atomic(const wire::Header& header, std::uint64_t& found);
  [[nodiscard]] bool datagram(const Arrival& packet);
  /// Checks all of `source`, and copies its first bytes, if `into` has room for any.
  [[nodiscard]] bool read(const Access& source, MutableBytes into, Copier* copier = nullptr);

  /// The memory that a request's RDMA header names.
  Access access_for(const wire::Header& request, std::uint32_t rights) const {
    return {request.remote_key, rights, request.remote_address, request.length, target_.accessor};
  }

  /// Takes a receive request unless one is held already. Returns false if there is none.
  bool hold_receive();
  bool holds_receive() const { return holds_receive_; }
  Failure::Request held_receive() const { return {held_.wr_id, std::nullopt, held_.length()}; }
  void fail_receive(ibv_wc_status status, std::uint32_t vendor_err);
  /// Lets go of the receive request, with no completion.
  void drop_receive();

 private:
  bool send(const Arrival& packet);
  bool send_whole(const Arrival& packet, wire::Opcode opcode);
  bool write(const Arrival& packet, wire::Opcode opcode);
  bool atomic_write(const Arrival& packet);
  bool flush(const wire::Header& header, WriteBack& write_back);
  bool send_into(const ReceiveRequest& receive, const Arrival& packet, wire::Opcode opcode);
  bool fill(const ReceiveRequest& receive, std::uint64_t offset, const Arrival& packet);
  bool fill(const ReceiveRequest& receive, std::uint64_t offset, Bytes data);
  void hold(const ReceiveRequest& receive);
  Access word_for(const wire::Header& request, std::uint32_t rights) const;
  Completion& start_completion(std::uint64_t wr_id, ibv_wc_opcode opcode, std::uint32_t length,
                               const Arrival& packet, bool has_immediate);
  void finish_completion(Completion& completion, const wire::Header& header);
  /// Holds `receive`, which must then be failed.
  [[gnu::cold]] bool refuse_receive(const ReceiveRequest& receive, Rejection::Fault fault,
                                    const Cause& cause);
  [[gnu::cold]] bool refuse_size(const ReceiveRequest& receive, std::uint64_t size);
  // These give the DMA engine's cause.
  [[gnu::cold]] bool refuse_access(Rejection::Fault fault = Rejection::Fault::kAccess);
  [[gnu::cold]] bool refuse_word();

  Shard& shard_;
  Target target_;
  /// The keys of a receive are those of its queue's domain.
  Accessor receiver_;

  /// Bytes placed of the message in progress.
  std::uint64_t placed_ = 0;
  struct Write {
    std::uint64_t address;
    Key key;
    std::uint32_t length;
  } write_{};

  /// A receive request that is kept for later packets is copied, since other queue pairs go on
  /// using a shared queue.
  bool holds_receive_ = false;
  ReceiveRequest held_{};
  /// They must follow `held_`.
  std::array<ibv_sge, kMaxSges> sges_{};
  Rejection rejection_{{}, {0, {}}};
};

}  // namespace softhca::transport
