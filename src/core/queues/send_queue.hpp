#pragma once

#include <bit>

#include "core/memory/sge_list.hpp"
#include "core/queues/completion_queue.hpp"
#include "core/queues/request_ring.hpp"
#include "core/queues/send_request.hpp"
#include "core/wire/packet.hpp"

namespace softhca::transport {

/// What differs from one device to another.
struct SendRules {
  /// A bit for each ibv_wr_opcode that the device lacks.
  std::uint32_t missing_opcodes = 0;
  std::uint32_t max_message = wire::kMaxMessageSize;
  /// Whether the bind of a type 2 window writes the new key to the program's `ibv_mw`.
  bool binds_update_rkey = false;
};

/// Among the `send_flags` of a bind: no provider would write the key, whatever the rules say.
inline constexpr unsigned kSendKeepsRkey = 1U << 31;

/// Checks and stores send requests until they are retired.
///
/// A flush request, which `ibv_send_wr` cannot express, is written as `kWrFlush` with `wr.atomic`
/// holding the address and key, the length in `compare_add`, and the scope in `swap`.
class SendQueue {
 public:
  SendQueue(ibv_qp_type type, const ibv_qp_cap& capacities, bool signals_all,
            const SendRules& rules);

  Result<> post(const ibv_send_wr& wr) {
    const std::uint32_t opcode = opcode_of(wr);
    if (!has_room() || opcode >= kVerbs.size() || (opcodes_ >> opcode & 1) == 0) [[unlikely]]
      return post_unexpected(wr);
    SendRequest& request = begin_request(wr);
    request.xrc_srq = wr.qp_type.xrc.remote_srqn & kMask24;
    request.length = request.sge_count = 0;
    const bool has_data = !request.verb.is_local() && request.verb.kind != wire::Kind::kFlush;
    if (has_data && !copy_data(wr, request)) [[unlikely]]
      return refuse_data(wr, request);
    if (const auto wrong = copy_operands(wr, request)) [[unlikely]]
      return refuse(EINVAL, *wrong);
    ++posted_;
    return accepted();
  }

  /// A plain request has no more than data, an immediate and an RDMA address.
  bool takes_plainly(const ibv_send_wr& wr) const {
    const std::uint32_t opcode = opcode_of(wr);
    if (!has_room() || opcode >= kVerbs.size()) [[unlikely]]
      return false;
    return (plain_opcodes_ >> opcode & 1) != 0;
  }
  /// As post(), for one of those. If this returns false, post() says why.
  [[nodiscard]] bool post_plain(const ibv_send_wr& wr) {
    if (!copy_data(wr, begin_request(wr))) [[unlikely]]
      return false;
    ++posted_;
    return true;
  }
  /// A queue that is not open takes no request plainly.
  void set_open(bool is_open);

  /// Takes back the last `count` requests, which the requester must not have seen.
  void withdraw(std::uint32_t count);

  std::uint32_t max_message() const { return max_message_; }

  /// The positions of the oldest request and of the one that will be posted next.
  std::uint32_t begin() const { return oldest_; }
  std::uint32_t end() const { return posted_; }
  std::uint32_t size() const { return posted_ - oldest_; }
  bool empty() const { return oldest_ == posted_; }
  SendRequest& operator[](std::uint32_t position) const { return ring_[position]; }
  SendRequest& oldest() const {
    assert(!empty());
    return ring_[oldest_];
  }

  /// Retires the oldest request with no completion.
  void retire_silently() { ++oldest_; }
  /// Retires the oldest request, and makes `completion` free its slot and the silent ones before.
  void retire(Completion& completion) {
    completion.queue = &post_limit_;
    completion.slots = ++oldest_ - reported_;
    reported_ = oldest_;
  }

  /// Forgets all requests, with no completions.
  void clear();

 private:
  static std::uint32_t opcode_of(const ibv_send_wr& wr) {
    return load_unaligned<std::uint32_t>(&wr.opcode);
  }
  bool has_room() const {
    assert(post_limit_.end - posted_ <= capacity_ - size());
    return posted_ != post_limit_.end;
  }

  SendRequest& begin_request(const ibv_send_wr& wr) {
    const Verb& verb = kVerbs[opcode_of(wr)];
    SendRequest& request = ring_[posted_];
    request.wr_id = wr.wr_id;
    request.verb = verb;
    request.flags = (wr.send_flags | forced_flags_) & verb.flags;
    // One store sets the SRQ's number too, since one load will take both.
    static_assert(std::endian::native == std::endian::little);
    store_unaligned(&request.immediate, std::uint64_t{be32toh(wr.imm_data)});
    static_assert(offsetof(SendRequest::Remote, key) == offsetof(decltype(wr.wr.rdma), rkey));
    store_unaligned(&request.remote, wr.wr.rdma);
    return request;
  }

  bool copy_data(const ibv_send_wr& wr, SendRequest& request) const {
    const auto count = static_cast<std::uint32_t>(wr.num_sge);
    if (count > max_sges_) [[unlikely]]
      return false;
    if (request.has(IBV_SEND_INLINE)) [[unlikely]]
      return copy_inline({wr.sg_list, count}, request, max_inline_) == nullptr;
    request.sge_count = count;
    request.length = copy_sges(wr.sg_list, count, &request + 1);
    return true;
  }
  /// Returns the entry that is too long or cannot be read, or null.
  static const ibv_sge* copy_inline(std::span<const ibv_sge> sges, SendRequest& request,
                                    std::uint32_t room);

  /// Returns what is wrong, if anything is. A Result that is not inlined is slow to fill.
  std::optional<refusal::BadValue> copy_operands(const ibv_send_wr& wr, SendRequest& request) const;
  [[gnu::cold]] Result<> refuse_data(const ibv_send_wr& wr, SendRequest& request) const;
  /// For a full queue, or an opcode that this one cannot execute.
  [[gnu::cold]] Result<> post_unexpected(const ibv_send_wr& wr);

  RequestRing<SendRequest> ring_;
  std::uint32_t posted_ = 0;
  std::uint32_t oldest_ = 0;
  std::uint32_t reported_ = 0;
  std::uint32_t capacity_;
  PostLimit post_limit_{capacity_};
  std::uint32_t max_sges_;
  std::uint32_t max_inline_;
  ibv_qp_type type_;
  /// A bit for each opcode that may be posted.
  std::uint32_t opcodes_;
  /// Those of them whose requests are plain, while the queue is open.
  std::uint32_t plain_opcodes_ = 0;
  std::uint32_t max_message_;
  std::uint8_t forced_flags_;
  bool binds_update_rkey_;
};

}  // namespace softhca::transport
