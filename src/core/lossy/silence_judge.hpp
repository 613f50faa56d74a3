// On a lossy link, silence may be softhca's own doing: packets lie unread in a socket, or have
// overflowed it. An adapter has no such excuse, so that must not count towards a timeout.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/time.hpp"

namespace softhca::transport {

/// What a link knows of how well its two ends keep up. By default, both do.
struct LinkLoad {
  /// Every packet that reached this process before then has been delivered.
  Instant read_until = kNever;
  /// For how long packets have been seen to wait in this process.
  Duration own_lag{};
  /// For how long packets had been waiting at the peer when it last said so, and when that was.
  Duration peer_lag{};
  Instant peer_lag_heard_at{};
  /// Changes when the socket of either end has dropped packets.
  std::uint32_t overflows = 0;

  /// Whether the peer is far enough behind to account for a silence of that length.
  bool is_peer_behind(Instant now, Duration silence) const {
    // The longer a lag lasts, the more seldom it is reported.
    constexpr Duration kLongestLifeOfAReport = 250ms;
    const Duration life = std::max(silence, std::min(2 * peer_lag, kLongestLifeOfAReport));
    return 3 * peer_lag >= silence && now - peer_lag_heard_at <= life;
  }
};

/// Decides for one requester whether silence, or a loss, is to be blamed on the path or the peer.
class SilenceJudge {
 public:
  enum class Verdict : std::uint8_t {
    kUndecided,  ///< The answer may lie unread in this process. Ask again soon.
    kPeerIsBehind,
    kLost,
  };

  SilenceJudge() = default;
  explicit SilenceJudge(const LinkLoad& load) : overflows_seen_{load.overflows} {}

  /// Call whenever a new wait for an acknowledgement begins.
  void restart() { expired_at_.reset(); }

  /// Call once that wait has lasted for `timeout`. What arrives after the first call is not waited
  /// for, or traffic with other peers would hide a dead one.
  Verdict judge(const LinkLoad& load, Instant now, Duration timeout) {
    if (!expired_at_) expired_at_ = now;
    if (load.read_until < *expired_at_) return Verdict::kUndecided;
    return load.is_peer_behind(now, timeout) ? Verdict::kPeerIsBehind : Verdict::kLost;
  }

  /// Whether a loss may be repaired without spending a retry. An overflow pays for one repair.
  [[nodiscard]] bool take_excuse(const LinkLoad& load) {
    return std::exchange(overflows_seen_, load.overflows) != load.overflows;
  }

 private:
  std::optional<Instant> expired_at_;
  std::uint32_t overflows_seen_ = 0;
};

}  // namespace softhca::transport
