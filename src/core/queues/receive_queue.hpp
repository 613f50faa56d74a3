#pragma once

#include <span>

#include "core/memory/key_table.hpp"
#include "core/queues/completion_queue.hpp"
#include "core/queues/request_ring.hpp"

namespace softhca::transport {

inline constexpr std::uint32_t kMaxBuffersPerRequest = 32;

struct ReceiveRequest {
  std::uint64_t wr_id;
  std::uint32_t buffer_count;

  std::span<const ibv_sge> buffers() const {
    return {reinterpret_cast<const ibv_sge*>(this + 1), buffer_count};
  }
};

/// The receive queue of one queue pair, or a shared one (SRQ).
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t capacity, std::uint32_t max_buffers, PdId domain, Listener& listener);

  Result<> post(const ibv_recv_wr& wr);

  bool empty() const { return posted_ == taken_; }
  std::uint32_t size() const { return posted_ - taken_; }

  /// Not when empty().
  const ReceiveRequest& oldest() const { return ring_[taken_]; }
  /// Removes the oldest request, which stays valid until the next post. Not when empty().
  const ReceiveRequest& take() {
    const ReceiveRequest& request = ring_[taken_++];
    if (posted_ - taken_ < limit_) [[unlikely]] {
      limit_ = 0;
      listener_.on_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return request;
  }

  /// Forgets all requests, with no completions.
  void clear();

  /// SRQ_LIMIT_REACHED is raised once, when fewer requests than this remain.
  Result<> set_limit(std::uint32_t limit);
  ibv_srq_attr attributes() const { return {capacity_, max_buffers_, limit_}; }

  PdId domain() const { return domain_; }
  Occupancy& occupancy() { return occupancy_; }

 private:
  RequestRing<ReceiveRequest> ring_;
  std::uint32_t capacity_;
  std::uint32_t max_buffers_;
  std::uint32_t posted_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t limit_ = 0;
  Occupancy occupancy_;
  PdId domain_;
  Listener& listener_;
};

}  // namespace softhca::transport
