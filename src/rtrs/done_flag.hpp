#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace softhca::rtrs {

/// Tells the one thread that owns a request that it is done. Unlike a condition variable it needs
/// no lock, and unlike std::atomic::wait() it never yields before it sleeps.
class DoneFlag {
 public:
  void reset() { state_ = kPending; }
  bool is_set() const { return state_ == kDone; }

  void set() {
    if (state_.exchange(kDone) == kSleeping) futex(FUTEX_WAKE_PRIVATE, 1);
  }

  /// Sleeps until set() or wake(), unless `may_sleep` says no. It is asked once a wake() can
  /// no longer be missed.
  template <typename Condition>
  void sleep(Condition may_sleep) {
    if (!change(kPending, kSleeping)) return;
    if (!may_sleep()) change(kSleeping, kPending);
    while (state_ == kSleeping) futex(FUTEX_WAIT_PRIVATE, kSleeping);
  }

  /// Wakes the owner early. Returns false if it was not asleep.
  bool wake() {
    if (state_ != kSleeping || !change(kSleeping, kPending)) return false;
    futex(FUTEX_WAKE_PRIVATE, 1);
    return true;
  }

 private:
  enum State : int { kDone, kPending, kSleeping };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }
  void futex(int operation, int value) { syscall(SYS_futex, &state_, operation, value, nullptr); }

  std::atomic<State> state_ = kDone;
};

}  // namespace softhca::rtrs
