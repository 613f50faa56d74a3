#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "core/base/verbs.hpp"
#include "core/memory/key_table.hpp"
#include "core/wire/ip_header.hpp"
#include "core/wire/opcode.hpp"

namespace softhca::transport {

/// What a work request's opcode means.
struct alignas(8) Verb {
  /// The types of queue pair that may post it. kReliable stands for RC and XRC.
  enum Services : std::uint8_t {
    kReliable = 1,
    kUc = 2,
    kUd = 4,
    kConnected = kReliable | kUc,
    kAll = kConnected | kUd,
  };

  /// kInvalid for a request that sends nothing.
  wire::Kind kind = wire::Kind::kInvalid;
  /// The operation of the last packet of several, and of a packet that is the whole message.
  wire::Operation last{};
  wire::Operation only{};
  /// An `ibv_wc_opcode`.
  std::uint8_t completion = 0;
  std::uint8_t services = 0;
  /// The `ibv_send_flags` that mean something for it. As on hardware, the others are ignored.
  std::uint8_t flags = 0;
  /// An `ibv_wr_opcode`.
  std::uint16_t opcode = 0;

  /// False for one that was posted to a queue pair of the wrong type.
  bool is_executable() const { return services != 0; }
  bool is_local() const { return kind == wire::Kind::kInvalid; }
  constexpr bool carries_data() const {
    return kind == wire::Kind::kSend || kind == wire::Kind::kWrite;
  }
  /// Whether only its own response, and no later acknowledgement, can complete it.
  bool expects_reply() const { return kind >= wire::Kind::kRead; }
};

inline constexpr std::array<Verb, 16> kVerbs = [] {
  using enum wire::Operation;
  using wire::Kind;
  std::array<Verb, 16> verbs{};
  verbs[IBV_WR_RDMA_WRITE] = {Kind::kWrite, kWriteLast, kWriteOnly, IBV_WC_RDMA_WRITE,
                              Verb::kConnected};
  verbs[IBV_WR_RDMA_WRITE_WITH_IMM] = {Kind::kWrite, kWriteLastImmediate, kWriteOnlyImmediate,
                                       IBV_WC_RDMA_WRITE, Verb::kConnected};
  verbs[IBV_WR_SEND] = {Kind::kSend, kSendLast, kSendOnly, IBV_WC_SEND, Verb::kAll};
  verbs[IBV_WR_SEND_WITH_IMM] = {Kind::kSend, kSendLastImmediate, kSendOnlyImmediate, IBV_WC_SEND,
                                 Verb::kAll};
  verbs[IBV_WR_SEND_WITH_INV] = {Kind::kSend, kSendLastInvalidate, kSendOnlyInvalidate, IBV_WC_SEND,
                                 Verb::kReliable};
  verbs[IBV_WR_RDMA_READ] = {Kind::kRead, {}, kReadRequest, IBV_WC_RDMA_READ, Verb::kReliable};
  verbs[IBV_WR_ATOMIC_CMP_AND_SWP] = {
      Kind::kAtomic, {}, kCompareSwap, IBV_WC_COMP_SWAP, Verb::kReliable};
  verbs[IBV_WR_ATOMIC_FETCH_AND_ADD] = {
      Kind::kAtomic, {}, kFetchAdd, IBV_WC_FETCH_ADD, Verb::kReliable};
  verbs[kWrAtomicWrite] = {Kind::kAtomicWrite, {}, kAtomicWrite, kWcAtomicWrite, Verb::kReliable};
  verbs[kWrFlush] = {Kind::kFlush, {}, kFlush, kWcFlush, Verb::kReliable};
  verbs[IBV_WR_LOCAL_INV] = {Kind::kInvalid, {}, {}, IBV_WC_LOCAL_INV, Verb::kConnected};
  verbs[IBV_WR_BIND_MW] = {Kind::kInvalid, {}, {}, IBV_WC_BIND_MW, Verb::kConnected};

  for (std::size_t opcode = 0; opcode < verbs.size(); ++opcode) {
    Verb& verb = verbs[opcode];
    verb.opcode = opcode;
    verb.flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED;
    // Only a message that completes a receive can ask for an event there.
    if (verb.kind == Kind::kSend || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
      verb.flags |= IBV_SEND_SOLICITED;
    if (verb.carries_data() || verb.kind == Kind::kAtomicWrite) verb.flags |= IBV_SEND_INLINE;
  }
  return verbs;
}();

/// An address handle. Programs hold a pointer to its base, and requests copy its path.
struct AddressHandle : ibv_ah {
  wire::Path path;
};

/// One slot of a send queue. Its scatter/gather entries or inline data follow it.
struct SendRequest {
  struct Remote {
    std::uint64_t address;
    Key key;
    std::uint8_t flush_scope;
    std::uint64_t operand;
    std::uint64_t compare;
  };
  struct Datagram {
    wire::Path path;
    Qpn qp;
    std::uint32_t queue_key;
  };

  std::uint64_t wr_id;
  Verb verb;
  std::uint64_t length;
  /// Immediate data in host order, or the key to invalidate.
  std::uint32_t immediate;
  std::uint32_t xrc_srq;
  /// These two are set when the requester first reaches the request.
  Psn first_psn;
  std::uint32_t packets;
  std::uint8_t sge_count;
  /// Of `ibv_send_flags`.
  std::uint8_t flags;
  /// A read is asked for in pieces of two to this power of packets.
  std::uint8_t piece_bits;
  union {
    Remote remote;
    Datagram datagram;
    WindowBinding binding;
  };

  /// The packets from number `packet` to the end of its piece.
  std::uint32_t rest_of_piece(std::uint32_t packet) const {
    return std::min(packets, ((packet >> piece_bits) + 1) << piece_bits) - packet;
  }
  /// `psn` must not precede the request.
  bool ends_before(Psn psn) const { return psn.since(first_psn) >= packets; }
  bool has(ibv_send_flags flag) const { return (flags & flag) != 0; }
  std::span<const ibv_sge> sges() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), sge_count};
  }
  const std::uint8_t* inline_data() const {
    return reinterpret_cast<const std::uint8_t*>(this + 1);
  }
};

}  // namespace softhca::transport
