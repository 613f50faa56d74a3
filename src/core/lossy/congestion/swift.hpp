// Swift: Kumar et al., "Swift: Delay is Simple and Effective for Congestion Control in the
// Datacenter", SIGCOMM 2020.
#pragma once

#include "core/lossy/congestion/controller.hpp"
#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

/// A window that keeps the round-trip time at a target. It needs nothing from switches or peers.
class Swift final : public Controller {
 public:
  Swift(const Parameters& parameters, WindowRange range);

  bool wants_every_acknowledgement() const override { return true; }
  /// Higher for a small window, which is a sign of many flows and so of a longer queue.
  Duration target() const;

  Instant on_sent(Instant now, std::uint32_t bytes) override;
  void on_round_trip(Instant now, Duration time) override;
  void on_acknowledged(std::uint32_t packets, bool echoes_mark) override;
  void on_loss(const Loss& loss) override;

 private:
  void resize(double window);

  const Parameters& parameters_;
  double largest_;
  Duration round_trip_{};
  bool is_below_target_ = true;
  Instant last_decrease_ = Instant::min();
  LossEpisode episode_;
};

}  // namespace softhca::congestion
