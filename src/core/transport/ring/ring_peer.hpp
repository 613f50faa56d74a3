#pragma once

#include "core/transport/link.hpp"

namespace softhca::transport {

/// Names the connection to another process, so that its rings can be found when it hangs up.
enum class PeerId : std::uintptr_t {};

/// The process at the other end of a ring.
class RingPeer {
 public:
  virtual ~RingPeer() = default;

  virtual PeerId id() const = 0;
  /// Wakes the process. Never waits.
  virtual void ring_doorbell() const = 0;
  virtual bool is_gone() const = 0;
  /// Whether a signal or a debugger has stopped the process.
  virtual bool is_stopped() const = 0;
  /// Whether the process has yet to read a message of ours, such as the one that brought the ring.
  virtual bool has_unread_messages() const = 0;
  /// What to make of the process's silence.
  virtual PeerState state() const = 0;
};

}  // namespace softhca::transport
