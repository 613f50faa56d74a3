#pragma once

#include <mutex>
#include <thread>

#include "os/clock.hpp"

namespace softhca {

/// Takes a lock while the process exits, or gives up after `patience`: the exit may come from a
/// signal handler that has interrupted the lock's holder.
template <typename Lockable>
std::unique_lock<Lockable> lock_for_exit(Lockable& lockable, Duration patience = 20ms) {
  std::unique_lock lock{lockable, std::defer_lock};
  for (const Instant deadline = now() + patience; !lock.try_lock() && now() < deadline;) {
    std::this_thread::yield();
  }
  return lock;
}

}  // namespace softhca
