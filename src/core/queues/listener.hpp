#pragma once

#include "core/base/verbs.hpp"

namespace softhca::transport {

/// Hears of what happens to one queue pair, completion queue or shared receive queue.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_async_event(ibv_event_type type) = 0;
  /// An armed completion queue has a new entry.
  virtual void on_completion_event() {}
};

}  // namespace softhca::transport
