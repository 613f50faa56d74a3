#pragma once

#include <cstdint>

#include "core/base/time.hpp"

namespace softhca::progress {

/// Decides what a thread does beside polling, from how long it has had no completion from any CQ.
class Idleness {
 public:
  /// Each includes those before it.
  enum class Action : std::uint8_t {
    kHelp,     ///< Serve the shards that no other thread polls.
    kLookOut,  ///< Run the timers, and wake the peers that are not reading.
    kGiveWay,  ///< Let another thread have the core.
  };

  /// Below this, the answer is probably on its way, and any other work would delay it.
  static constexpr Duration kBeforeLookingOut = 2us;
  static constexpr Duration kBeforeGivingWay = 20us;

  void on_completion() { empty_polls_ = 0; }
  /// Returns whether to ask for action(), which takes a look at the clock.
  [[nodiscard]] bool on_empty_poll() {
    ++empty_polls_;
    return empty_polls_ % kPollsPerAction == 0;
  }
  Action action(Instant now) {
    if (empty_polls_ == kPollsPerAction) since_ = now;
    const Duration idle = now - since_;
    if (idle >= kBeforeGivingWay) return Action::kGiveWay;
    return idle >= kBeforeLookingOut ? Action::kLookOut : Action::kHelp;
  }

 private:
  static constexpr std::uint64_t kPollsPerAction = 32;

  std::uint64_t empty_polls_ = 0;
  Instant since_{};
};

}  // namespace softhca::progress
