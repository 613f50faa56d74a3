#pragma once

#include "rtrs/connection_set.hpp"

namespace softhca::rtrs {

/// Finds out when the server has let go of a failed path.
///
/// Until then a request on that path may still be in the network or in a handler. If it were sent
/// again and answered, the first copy could land on top of a later write.
///
/// RTRS has no message for the question, but a connection request asks it. We connect over a
/// healthy route in the failed path's name. A server that still has the path rejects that with
/// ECONNRESET. One that has closed it, which it does only after its last request, sees a new path
/// on a route that is taken, and rejects it with EEXIST. Our own server also takes the question as
/// its cue to close the path. Linux's needs to notice the failure by itself.
class Fence {
 public:
  Fence(Reactor& reactor, const ConnectRequest& inquiry) : reactor_{reactor}, inquiry_{inquiry} {}

  /// Returns true once the path is gone. `healthy` is the route of a connected path, if any.
  bool advance(Instant now, const Route* healthy, Duration patience);
  Instant deadline() const { return deadline_; }

 private:
  Reactor& reactor_;
  ConnectRequest inquiry_;
  std::unique_ptr<ConnectionSet> connections_;
  Route route_;
  Duration pause_ = std::chrono::milliseconds{5};
  Instant next_inquiry_{};
  Instant deadline_ = Instant::max();
};

}  // namespace softhca::rtrs
