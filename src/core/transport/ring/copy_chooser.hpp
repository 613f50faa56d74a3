#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/clock.hpp"
#include "core/transport/ring/ring.hpp"

namespace softhca::transport {

/// Chooses how long runs are copied into a ring, by trying both ways now and then.
///
/// Between cores that share a cache, ordinary stores are fastest. Between cores that do not, each
/// line has to be fetched back from the reader first, and streaming through memory is twice as
/// fast. Which case holds changes whenever the kernel or a hypervisor moves a thread.
class CopyChooser {
 public:
  bool streams() const { return prefers_streaming_ != is_trial(); }

  /// Call at the end of each run. The time between calls includes waits for the reader.
  void on_run(std::uint32_t size, const Clock& clock) {
    if (run_ < kSpell * 2) {
      const Instant now = clock.now();
      const Duration interval =
          std::min(now - std::exchange(last_run_, now), kLongestInterval * size / kCountedBytes);
      if (run_ % kSpell >= kWarmUp)
        (is_trial() ? trial_ : usual_) += interval * kCountedBytes / size;
    }
    run_ = (run_ + 1) % kCycle;
    if (run_ == kSpell && !needs_trial()) {
      run_ += kSpell;
      usual_ = {};
    } else if (run_ == kSpell * 2) {
      choose();
    }
  }

 private:
  // In runs. A cycle begins with a timed spell of the usual way, and then one of the other.
  static constexpr std::uint32_t kCycle = 8192;
  static constexpr std::uint32_t kSpell = 128;
  /// Until the ring has gone round, it still shows the effects of the way before.
  static constexpr std::uint32_t kWarmUp = 64;
  /// Page faults would count against ordinary stores, until the widened ring has gone round.
  static constexpr std::uint32_t kRunsBeforeFirstCycle = 128;
  static constexpr std::uint32_t kMostCyclesBetweenTrials = 8;
  /// Runs differ in size, so each counts with the time that this much of it took.
  static constexpr std::uint32_t kCountedBytes = Ring::kBulkBytes;
  /// A longer one is a pause of the program, or a preemption.
  static constexpr Duration kLongestInterval = 40us;

  bool is_trial() const { return run_ / kSpell == 1; }

  /// Ordinary stores slow down if the cores move apart. Streaming shows no sign if they come close.
  bool needs_trial() {
    ++cycles_since_trial_;
    return prefers_streaming_ || usual_ > cached_ * 3 / 2 ||
           cycles_since_trial_ == kMostCyclesBetweenTrials;
  }

  void choose() {
    // Streaming leaves the reader's cache cold, so it has to win clearly.
    const Duration streaming = prefers_streaming_ ? usual_ : trial_;
    cached_ = prefers_streaming_ ? trial_ : usual_;
    prefers_streaming_ = streaming * 5 < cached_ * 4;
    usual_ = trial_ = {};
    cycles_since_trial_ = 0;
  }

  bool prefers_streaming_ = false;
  std::uint32_t run_ = kCycle - kRunsBeforeFirstCycle;
  std::uint32_t cycles_since_trial_ = 0;
  Instant last_run_{};
  Duration usual_{};
  Duration trial_{};
  /// The spell of ordinary stores, at the latest trial.
  Duration cached_{};
};

}  // namespace softhca::transport
