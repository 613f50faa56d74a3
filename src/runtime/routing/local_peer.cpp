#include "runtime/routing/local_peer.hpp"

#include "os/after_unlock.hpp"
#include "os/clock.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {

using transport::PeerState;

std::optional<Instant> LocalPeer::seen_running_at() const {
  is_look_recent();
  // The time is stored last and read first, so that it is never that of a later look.
  const Instant looked_at = channel_->liveness().looked_at;
  return channel_->liveness().is_stopped ? std::nullopt : std::optional{looked_at};
}

PeerState LocalPeer::state() const {
  if (is_gone()) return PeerState::kGone;
  if (!is_look_recent()) return PeerState::kBeingAsked;
  if (!channel_->liveness().is_stopped)
    return is_behind() ? PeerState::kBehind : PeerState::kUnknown;
  log_->notice("process " + std::to_string(channel_->process()) +
               " is stopped; requests to it will wait, not time out");
  return PeerState::kBehind;
}

/// Reading /proc can block, so it waits until the shard is unlocked.
bool LocalPeer::is_look_recent() const {
  constexpr Duration kLifeOfALook = 10ms;
  PeerChannel::Liveness& liveness = channel_->liveness();
  if (now() - liveness.looked_at.load() < kLifeOfALook) return true;
  const bool is_under_way = liveness.is_looking.exchange(true);
  if (is_under_way) return false;
  AfterUnlock::run([channel = channel_, &liveness] {
    liveness.is_stopped = is_process_stopped(channel->process());
    liveness.looked_at = now();
    liveness.is_looking = false;
  });
  return false;
}

/// Whether the process has left a frame unread for a while: it is starved, frozen, or stopped where
/// we cannot see that. Each call leaves one for the next to judge by.
bool LocalPeer::is_behind() const {
  // The timers of many QPs run out together, and the first one's frame must not hold the rest.
  constexpr Duration kTimeToWake = 10ms;
  std::atomic<Instant>& caught_up_at = channel_->liveness().caught_up_at;
  if (has_unread_messages()) return now() - caught_up_at.load() > kTimeToWake;
  caught_up_at = now();
  ring_doorbell();
  return false;
}

}  // namespace softhca::runtime
