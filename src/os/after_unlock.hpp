#pragma once

#include <cassert>
#include <functional>
#include <vector>

#include "os/thread_flags.hpp"

namespace softhca {

/// Nothing that can block may run under a shard's spin lock. Code that finds such work to do there
/// leaves it here, and the same thread does it as soon as it has unlocked the shard.
class AfterUnlock {
 public:
  using Work = std::function<void()>;

  /// Does `work` at once if this thread has no shard locked. It may lock one itself.
  static void run(Work work);
  static bool is_shard_locked() { return (thread_flags::word & thread_flags::kLockedShards) != 0; }
  /// Whether this thread is doing such work. Any more that it finds waits until that has ended.
  static bool is_running() { return state.is_running; }

  // For the lock. A thread holds one at a time, unless a signal handler of the program posts.
  static void on_locked() {
    assert(!is_shard_locked());
    thread_flags::word += thread_flags::kShardLocked;
  }
  /// Returns false if the caller need not run_waiting().
  [[nodiscard]] static bool on_unlocked() {
    assert(is_shard_locked());
    thread_flags::word -= thread_flags::kShardLocked;
    return thread_flags::word != 0;
  }
  static void run_waiting();

 private:
  /// Trivial, so that no thread needs a constructor or a destructor for it.
  struct State {
    bool is_running;
    std::vector<Work>* waiting;
  };

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local State state{};
};

}  // namespace softhca
