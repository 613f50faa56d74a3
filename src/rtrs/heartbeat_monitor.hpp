#pragma once

#include <chrono>
#include <optional>

#include "softhca/rtrs/common.hpp"

namespace softhca::rtrs {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;

/// Judges from heartbeats whether a path is alive, and how quick it is.
///
/// Silence is counted in ticks and not read from the clock, so the time for which this process was
/// stopped is not held against the peer.
class HeartbeatMonitor {
 public:
  enum class Step { kWait, kSendHeartbeat, kFail };

  /// Call for anything that arrives on the path.
  void hear() { heard_ = true; }

  void hear_answer(Instant now) {
    if (!asked_at_) return;
    const Duration sample = now - *asked_at_;
    latency_ = latency_ ? (3 * *latency_ + sample) / 4 : sample;
    asked_at_.reset();
  }

  /// Whether anything has arrived since the last tick.
  bool was_heard() const { return heard_; }
  std::optional<Duration> latency() const { return latency_; }

  /// Call once every interval. `peer_was_heard` covers all paths of the session.
  [[nodiscard]] Step tick(Instant now, const Heartbeat& timing, bool peer_was_heard) {
    if (heard_) {
      suspicion_ = {};
    } else {
      suspicion_ += timing.interval * (peer_was_heard ? kPatienceWithSilentPeer : 1);
    }
    heard_ = false;
    if (suspicion_ >= timing.timeout * kPatienceWithSilentPeer) return Step::kFail;
    // The connection is reliable, so a second heartbeat would only queue behind the first.
    if (asked_at_) return Step::kWait;
    asked_at_ = now;
    return Step::kSendHeartbeat;
  }

 private:
  static constexpr int kPatienceWithSilentPeer = 4;

  bool heard_ = true;
  Duration suspicion_{};
  std::optional<Instant> asked_at_;
  std::optional<Duration> latency_;
};

}  // namespace softhca::rtrs
