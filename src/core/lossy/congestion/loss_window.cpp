#include "core/lossy/congestion/loss_window.hpp"

namespace softhca::congestion {
namespace {

/// Some packets must follow a lost one for the responder to notice the gap.
constexpr std::uint32_t kSmallestLossWindow = 4;
/// One accident can lose a whole batch of segments, which the kernel carries as one packet.
constexpr double kToleratedBurst = 64;
constexpr double kWindowThatGrowsByOne = 512;

}  // namespace

LossWindow::LossWindow(const Parameters& parameters, WindowRange range)
    : parameters_{parameters}, largest_{range.largest}, window_{range.initial} {}

void LossWindow::on_round_trip(Duration time) {
  shortest_trip_ = std::min(shortest_trip_, time);
  std::shift_right(recent_trips_.begin(), recent_trips_.end(), 1);
  recent_trips_[0] = time;
}

/// One slow round trip may be a process that waited for its turn. A queue slows them all.
bool LossWindow::sees_queue() const {
  return std::ranges::min(recent_trips_) - parameters_.tolerated_delay > shortest_trip_;
}

void LossWindow::on_acknowledged(std::uint32_t packets) {
  episode_.on_acknowledged(packets);
  excess_loss_ = std::max(excess_loss_ - packets * parameters_.tolerated_loss, 0.0);
  if (window_ == largest_) return;
  if (!has_been_cut_ && recent_trips_[0] - parameters_.tolerated_delay <= shortest_trip_) {
    window_ = std::min(window_ + packets, largest_);
    return;
  }
  // Growing into a queue ends in a loss, which is a large share of a small window.
  const double per_round_trip = sees_queue() ? std::sqrt(window_ / kWindowThatGrowsByOne) : 1;
  growth_ += per_round_trip * packets / window_;
  const auto whole = static_cast<std::uint32_t>(growth_);
  growth_ -= whole;
  window_ = std::min(window_ + whole, largest_);
}

void LossWindow::on_loss(const Loss& loss) {
  excess_loss_ = std::min(excess_loss_ + loss.packets, kToleratedBurst);
  const bool is_congestion = loss.timeouts != 0 || excess_loss_ == kToleratedBurst || sees_queue();
  if (!is_congestion || !episode_.begin(loss)) return;
  // A window that was not being used says nothing about the path.
  const std::uint32_t used = std::min(window_, std::max(loss.in_flight, window_ / 4));
  window_ = std::min(std::max(used / 2, kSmallestLossWindow), largest_);
  growth_ = 0;
  has_been_cut_ = true;
}

}  // namespace softhca::congestion
