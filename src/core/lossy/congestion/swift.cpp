#include "core/lossy/congestion/swift.hpp"

namespace softhca::congestion {
namespace {

constexpr std::uint32_t kTimeoutsBeforeReset = 3;

}  // namespace

Swift::Swift(const Parameters& parameters, WindowRange range)
    : Controller(range.initial), parameters_{parameters}, largest_(range.largest) {}

Duration Swift::target() const {
  const auto crowding = [&](double window) {
    return 1 / std::sqrt(window) - 1 / std::sqrt(parameters_.swift_scaling_max_window);
  };
  const double share =
      std::clamp(crowding(window()) / crowding(parameters_.swift_scaling_min_window), 0.0, 1.0);
  return parameters_.swift_target +
         std::chrono::duration_cast<Duration>(parameters_.swift_scaling_range * share);
}

Instant Swift::on_sent(Instant now, std::uint32_t /*bytes*/) {
  return now + spacing_for(window(), round_trip_);
}

void Swift::on_round_trip(Instant now, Duration time) {
  round_trip_ = time;
  const Duration excess = time - target();
  is_below_target_ = excess < 0ns;
  if (is_below_target_ || now - time < last_decrease_ || !episode_.is_over()) return;
  const double decrease = parameters_.swift_beta * (1.0 * excess / time);
  resize(window() * (1 - std::min(decrease, parameters_.swift_max_decrease)));
  last_decrease_ = now;
}

void Swift::on_acknowledged(std::uint32_t packets, bool /*echoes_mark*/) {
  episode_.on_acknowledged(packets);
  if (!is_below_target_) return;
  resize(window() + packets * parameters_.swift_increase / std::max(window(), 1.0));
}

void Swift::on_loss(const Loss& loss) {
  if (!episode_.begin(loss)) return;
  resize(loss.timeouts >= kTimeoutsBeforeReset ? 0
                                               : window() * (1 - parameters_.swift_max_decrease));
}

void Swift::resize(double window) {
  set_window(std::min(std::max(window, parameters_.swift_min_window), largest_));
  set_paced(this->window() < 1);
}

}  // namespace softhca::congestion
