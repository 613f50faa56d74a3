#pragma once

#include "congestion/controller.hpp"

namespace softhca::congestion {

/// Starts wide open, halves on loss, and grows by one packet for each window that gets through.
/// It costs nothing on a clear network, and finds the size of a peer's socket buffer by itself.
class LossWindow final : public Controller {
 public:
  /// Enough packets behind a lost one that the responder notices the gap, which is far quicker
  /// than a timeout.
  static constexpr std::uint32_t kSmallest = 8;

  explicit LossWindow(std::uint32_t largest);

  std::uint32_t window() const override { return window_; }
  void on_acknowledged(std::uint32_t packets) override;
  void on_loss() override;

 private:
  std::uint32_t largest_;
  std::uint32_t window_;
  std::uint32_t acknowledged_ = 0;
};

}  // namespace softhca::congestion
