#pragma once

#include <span>

#include "core/memory/sge_list.hpp"
#include "core/queues/completion_queue.hpp"
#include "core/queues/request_ring.hpp"

namespace softhca::transport {

inline constexpr std::uint32_t kMaxSges = 32;

struct ReceiveRequest {
  std::uint64_t wr_id;
  std::uint32_t sge_count;

  std::span<const ibv_sge> sges() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), sge_count};
  }
  std::uint64_t length() const { return total_length(sges()); }
};

/// The receive queue of one queue pair, or a shared one (SRQ).
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t capacity, std::uint32_t max_sges, PdId domain, Listener& listener);

  Result<> post_receive(const ibv_recv_wr& wr);
  /// The first half of that. It returns false for a receive that must be refused.
  [[nodiscard]] bool queue_receive(const ibv_recv_wr& wr) {
    assert(size() <= slots_in_use() && slots_in_use() <= capacity_);
    const auto count = static_cast<std::uint32_t>(wr.num_sge);
    if (posted_ == post_limit_.end || count > max_sges_) [[unlikely]]
      return false;
    ReceiveRequest& request = ring_[posted_];
    request.wr_id = wr.wr_id;
    request.sge_count = count;
    ++posted_;
    copy_sges(wr.sg_list, count, &request + 1);
    return true;
  }

  bool empty() const { return posted_ == taken_; }
  std::uint32_t size() const { return posted_ - taken_; }
  /// Those requests too that have been taken, and whose completions have not been polled.
  std::uint32_t slots_in_use() const { return capacity_ - (post_limit_.end - posted_); }

  const ReceiveRequest& oldest() const {
    assert(!empty());
    return ring_[taken_];
  }
  /// Removes the oldest request, which stays valid until the next post.
  const ReceiveRequest& take() {
    if (!can_take_quietly()) {
      limit_ = 0;
      listener_.on_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return take_quietly();
  }
  /// Whether there is a request, and taking it raises no event.
  bool can_take_quietly() const { return size() > limit_; }
  const ReceiveRequest& take_quietly() {
    const ReceiveRequest& request = oldest();
    ++taken_;
    return request;
  }

  /// Forgets all requests, with no completions.
  void clear();

  /// SRQ_LIMIT_REACHED is raised once, when fewer requests than this remain.
  Result<> set_limit(std::uint32_t limit);
  ibv_srq_attr attributes() const { return {capacity_, max_sges_, limit_}; }

  PdId domain() const { return domain_; }
  PostLimit& post_limit() { return post_limit_; }

 private:
  RequestRing<ReceiveRequest> ring_;
  std::uint32_t capacity_;
  std::uint32_t max_sges_;
  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t limit_ = 0;
  PostLimit post_limit_{capacity_};
  PdId domain_;
  Listener& listener_;
};

}  // namespace softhca::transport
