#pragma once

#include <cassert>
#include <functional>
#include <vector>

namespace softhca {

/// Nothing that can block may run under a shard's spin lock. Code that finds such work to do there
/// leaves it here, and the same thread does it as soon as it has unlocked the shard.
class AfterUnlock {
 public:
  using Work = std::function<void()>;

  /// Does `work` at once if this thread has no shard locked. It may lock one itself.
  static void run(Work work);
  static bool is_shard_locked() { return state.is_shard_locked; }
  /// Whether this thread is doing such work. Any more that it finds waits until that has ended.
  static bool is_running() { return state.is_running; }

  // For the lock. A thread holds one at a time.
  static void on_locked() {
    assert(!state.is_shard_locked);
    state.is_shard_locked = true;
  }
  static void on_unlocked() {
    assert(state.is_shard_locked);
    state.is_shard_locked = false;
    if (state.waiting != nullptr) [[unlikely]]
      run_waiting();
  }

 private:
  /// Trivial, so that no thread needs a constructor or a destructor for it.
  struct State {
    bool is_shard_locked;
    bool is_running;
    std::vector<Work>* waiting;
  };

  static void run_waiting();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local State state{};
};

}  // namespace softhca
