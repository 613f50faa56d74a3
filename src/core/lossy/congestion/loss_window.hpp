#pragma once

#include <array>

#include "core/lossy/congestion/controller.hpp"
#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

/// What keeps a rate-based algorithm safe where switches drop and do not mark.
///
/// It doubles each round trip until a queue shows, then grows by about a packet. It halves on a
/// loss that comes with a queue, or when losses are frequent. Other losses are noise, which sending
/// less would not cure.
class LossWindow {
 public:
  LossWindow(const Parameters& parameters, WindowRange range);

  std::uint32_t packets() const { return window_; }

  void on_round_trip(Duration time);
  void on_acknowledged(std::uint32_t packets);
  void on_loss(const Loss& loss);

 private:
  bool sees_queue() const;

  const Parameters& parameters_;
  std::uint32_t largest_;
  std::uint32_t window_;
  /// Towards the next whole packet.
  double growth_ = 0;
  bool has_been_cut_ = false;
  LossEpisode episode_;
  /// The packets lost beyond the tolerated share of those that got through.
  double excess_loss_ = 0;
  Duration shortest_trip_ = Duration::max();
  /// The latest first.
  std::array<Duration, 3> recent_trips_{};
};

}  // namespace softhca::congestion
