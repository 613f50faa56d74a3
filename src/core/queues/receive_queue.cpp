#include "core/queues/receive_queue.hpp"

namespace softhca::transport {

ReceiveQueue::ReceiveQueue(std::uint32_t capacity, std::uint32_t max_sges, PdId domain,
                           Listener& listener)
    : ring_{capacity, max_sges * sizeof(ibv_sge)},
      capacity_{capacity},
      max_sges_{max_sges},
      domain_{domain},
      listener_{listener} {}

void ReceiveQueue::clear() {
  taken_ = posted_;
  occupancy_ = {};
}

Result<> ReceiveQueue::set_limit(std::uint32_t limit) {
  return check_limit("srq_limit", limit, capacity_).map([&] { limit_ = limit; });
}

}  // namespace softhca::transport
