#include "core/queues/receive_queue.hpp"

namespace softhca::transport {

ReceiveQueue::ReceiveQueue(std::uint32_t capacity, std::uint32_t max_sges, PdId domain,
                           Listener& listener)
    : ring_{capacity, max_sges * sizeof(ibv_sge)},
      capacity_{capacity},
      max_sges_{max_sges},
      domain_{domain},
      listener_{listener} {}

Result<> ReceiveQueue::post_receive(const ibv_recv_wr& wr) {
  if (queue_receive(wr)) return {};
  if (posted_ != post_limit_.end) return check_limit("num_sge", wr.num_sge, max_sges_);
  return refuse(ENOMEM, refusal::QueueFull{"receive queue", capacity_, capacity_ - size()});
}

void ReceiveQueue::clear() {
  taken_ = posted_;
  post_limit_ = {posted_ + capacity_};
}

Result<> ReceiveQueue::set_limit(std::uint32_t limit) {
  return check_limit("srq_limit", limit, capacity_).map([&] { limit_ = limit; });
}

}  // namespace softhca::transport
