#include "core/queues/receive_queue.hpp"

namespace softhca::transport {

ReceiveQueue::ReceiveQueue(std::uint32_t capacity, std::uint32_t max_buffers, PdId domain,
                           Listener& listener)
    : ring_{capacity, max_buffers * sizeof(ibv_sge)},
      capacity_{capacity},
      max_buffers_{max_buffers},
      domain_{domain},
      listener_{listener} {}

Result<> ReceiveQueue::post(const ibv_recv_wr& wr) {
  if (occupancy_.slots == capacity_) {
    const std::uint32_t finished = capacity_ - (posted_ - taken_);
    return refuse(ENOMEM, refusal::QueueFull{"receive queue", capacity_, finished});
  }
  SOFTHCA_TRY(check_limit("num_sge", wr.num_sge, max_buffers_));

  ReceiveRequest& request = ring_[posted_++];
  request = {wr.wr_id, static_cast<std::uint32_t>(wr.num_sge)};
  auto* buffers = reinterpret_cast<ibv_sge*>(&request + 1);
  for (int i = 0; i < wr.num_sge; ++i) buffers[i] = wr.sg_list[i];
  ++occupancy_.slots;
  return {};
}

void ReceiveQueue::clear() {
  taken_ = posted_;
  occupancy_ = {};
}

Result<> ReceiveQueue::set_limit(std::uint32_t limit) {
  return check_limit("srq_limit", limit, capacity_).map([&] { limit_ = limit; });
}

}  // namespace softhca::transport
