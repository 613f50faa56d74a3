#pragma once

#include "preload/check/checker.hpp"

namespace softhca::preload {

/// Finds the connections whose peer has gone and whose QP stays in RTS, so that the program may
/// wait for ever for a receive.
class UnansweredDisconnects {
 public:
  /// Call now and then, with no shard locked. Each connection is reported once.
  void look(check::Checker& checker, Instant now);

 private:
  /// The disconnects until then have been dealt with.
  Instant reviewed_until_{};
};

}  // namespace softhca::preload
