#pragma once

#include "rtrs/heartbeat_monitor.hpp"

namespace softhca::rtrs {

/// Decides how long to poll before sleeping.
///
/// A polling thread yields, since what it waits for may need its core. On a crowded machine each
/// yield can cost a whole time slice, where a sleeper would be woken at once. So when that keeps
/// happening, polling takes a rest.
class SpinBudget {
 public:
  explicit SpinBudget(Duration limit) : limit_{limit} {}

  Duration allowance(Instant now) const { return now < rest_until_ ? Duration{} : limit_; }

  /// Call for each round of polling and yielding that found nothing.
  void on_empty_round(Instant start, Instant end) {
    constexpr Duration kTimeSlice = std::chrono::microseconds{700};
    constexpr Duration kMemory = std::chrono::milliseconds{20};
    constexpr Duration kRest = std::chrono::milliseconds{100};

    if (end - start < kTimeSlice) return;
    if (start - counting_since_ > kMemory) {
      counting_since_ = start;
      lost_ = {};
    }
    lost_ += std::min(end - start, kMemory / 8);
    if (lost_ > kMemory / 4) rest_until_ = end + kRest;
  }

 private:
  Duration limit_;
  Instant counting_since_{};
  Duration lost_{};
  Instant rest_until_{};
};

}  // namespace softhca::rtrs
