#include "core/lossy/congestion/engine.hpp"

#include "core/lossy/congestion/dcqcn.hpp"
#include "core/lossy/congestion/ldcp.hpp"
#include "core/lossy/congestion/swift.hpp"

namespace softhca::congestion {

std::unique_ptr<Controller> Engine::make_controller(Algorithm algorithm, const Gid& destination,
                                                    std::uint32_t mtu, std::uint32_t most_packets) {
  const auto packets_in = [&](std::uint64_t bytes) -> std::uint32_t {
    const auto allowed = std::min(bytes, parameters_.max_window) / mtu;
    return std::max<std::uint64_t>(std::min<std::uint64_t>(allowed, most_packets), 1);
  };
  const WindowRange range{packets_in(parameters_.initial_window),
                          packets_in(parameters_.max_window)};
  switch (algorithm) {
    case Algorithm::kDcqcn:
      return std::make_unique<Dcqcn>(parameters_, range, std::make_shared<SharedRate>(parameters_));
    case Algorithm::kDip:
      return std::make_unique<Dcqcn>(parameters_, range, rate_towards(destination));
    case Algorithm::kLdcp: return std::make_unique<Ldcp>(parameters_, range);
    case Algorithm::kSwift: return std::make_unique<Swift>(parameters_, range);
    default: return std::make_unique<Controller>(range.largest);
  }
}

std::shared_ptr<SharedRate> Engine::rate_towards(const Gid& destination) {
  const std::lock_guard lock{mutex_};
  if (rates_.size() >= sweep_at_size_) {
    std::erase_if(rates_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_size_ = 2 * rates_.size() + 1;
  }
  std::weak_ptr<SharedRate>& known = rates_[destination];
  std::shared_ptr<SharedRate> rate = known.lock();
  if (!rate) known = rate = std::make_shared<SharedRate>(parameters_);
  return rate;
}

}  // namespace softhca::congestion
