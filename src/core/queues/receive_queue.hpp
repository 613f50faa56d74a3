#pragma once

#include <span>

#include "core/memory/key_table.hpp"
#include "core/queues/completion_queue.hpp"
#include "core/queues/request_ring.hpp"

namespace softhca::transport {

inline constexpr std::uint32_t kMaxSges = 32;

struct ReceiveRequest {
  std::uint64_t wr_id;
  std::uint64_t length;
  std::uint32_t sge_count;

  std::span<const ibv_sge> sges() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), sge_count};
  }
};

/// The receive queue of one queue pair, or a shared one (SRQ).
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t capacity, std::uint32_t max_sges, PdId domain, Listener& listener);

  Result<> post(const ibv_recv_wr& wr) {
    assert(size() <= occupancy_.slots && occupancy_.slots <= capacity_);
    if (occupancy_.slots == capacity_ || static_cast<std::uint32_t>(wr.num_sge) > max_sges_)
        [[unlikely]]
      return refusal_of(wr);
    ReceiveRequest& request = ring_[posted_++];
    request.wr_id = wr.wr_id;
    request.sge_count = wr.num_sge;
    request.length = copy_sges({wr.sg_list, request.sge_count}, &request + 1);
    ++occupancy_.slots;
    return accepted();
  }

  bool empty() const { return posted_ == taken_; }
  std::uint32_t size() const { return posted_ - taken_; }

  const ReceiveRequest& oldest() const {
    assert(!empty());
    return ring_[taken_];
  }
  /// Removes the oldest request, which stays valid until the next post.
  const ReceiveRequest& take() {
    const ReceiveRequest& request = oldest();
    ++taken_;
    if (size() < limit_) [[unlikely]] {
      limit_ = 0;
      listener_.on_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return request;
  }

  /// Forgets all requests, with no completions.
  void clear();

  /// SRQ_LIMIT_REACHED is raised once, when fewer requests than this remain.
  Result<> set_limit(std::uint32_t limit);
  ibv_srq_attr attributes() const { return {capacity_, max_sges_, limit_}; }

  PdId domain() const { return domain_; }
  Occupancy& occupancy() { return occupancy_; }

 private:
  [[gnu::cold]] Result<> refusal_of(const ibv_recv_wr& wr) const;

  RequestRing<ReceiveRequest> ring_;
  std::uint32_t capacity_;
  std::uint32_t max_sges_;
  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t limit_ = 0;
  Occupancy occupancy_;
  PdId domain_;
  Listener& listener_;
};

}  // namespace softhca::transport
