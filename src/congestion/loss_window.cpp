#include "congestion/loss_window.hpp"

#include <algorithm>

namespace softhca::congestion {

LossWindow::LossWindow(std::uint32_t largest)
    : largest_{std::max(largest, kSmallest)}, window_{largest_} {}

void LossWindow::on_acknowledged(std::uint32_t packets) {
  if (window_ == largest_) return;
  acknowledged_ += packets;
  while (acknowledged_ >= window_ && window_ < largest_) acknowledged_ -= window_++;
}

void LossWindow::on_loss() {
  window_ = std::max(window_ / 2, kSmallest);
  acknowledged_ = 0;
}

}  // namespace softhca::congestion
