#pragma once

#include <optional>

#include "core/base/clock.hpp"
#include "core/transport/link.hpp"
#include "core/transport/ring/doorbell.hpp"

namespace softhca::transport {

/// Names the connection to another process, so that its rings can be found when it hangs up.
enum class PeerId : std::uintptr_t {};

/// The process at the other end of a ring.
class RingPeer {
 public:
  virtual ~RingPeer() = default;

  virtual PeerId id() const = 0;
  // These never wait.
  /// Wakes the process's progress thread.
  virtual void ring_doorbell() const = 0;
  /// Wakes a thread of its program. Returns false if it could not.
  virtual bool wake_waiter(Doorbell /*waiter*/) const { return false; }
  /// Wakes those who have asked for it. Returns whether that was left to a waiter alone.
  bool answer(DoorbellRequest& request) const {
    const auto [wakes_progress_thread, waiter] = request.take();
    const bool is_left_to_waiter =
        waiter != Doorbell::kNone && wake_waiter(waiter) && !wakes_progress_thread;
    if (!is_left_to_waiter) ring_doorbell();
    return is_left_to_waiter;
  }

  virtual bool is_gone() const = 0;
  /// When the process was last looked at, or nothing if a signal or a debugger had stopped it. A
  /// call has another look taken.
  virtual std::optional<Instant> seen_running_at() const = 0;
  /// Whether the process has yet to read a message of ours, such as the one that brought the ring.
  virtual bool has_unread_messages() const = 0;
  /// What to make of the process's silence.
  virtual PeerState state() const = 0;
};

}  // namespace softhca::transport
