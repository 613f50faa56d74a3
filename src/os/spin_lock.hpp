#pragma once

#include <atomic>
#include <cstdint>

namespace softhca {

/// Tells the processor that this is a waiting loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Leaves the core to the holder of a lock that has been tried so often in vain.
void back_off(unsigned tries);

/// One atomic instruction to take and a plain store to release, which is half the cost of a mutex.
class SpinLock {
 public:
  bool try_lock() { return (held_.fetch_or(1, std::memory_order_acquire) & 1) == 0; }
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait_and_lock();
  }
  /// For a lock that may be retired. Returns false, without it, once it has been.
  bool wait_and_lock();
  /// In the place of unlock(): nobody will ever have the lock again.
  void retire() { is_retired_ = true; }
  void unlock() { held_.store(0, std::memory_order_release); }

  bool is_held() const { return held_.load(std::memory_order_relaxed) != 0; }
  /// A thread that takes the lock in a tight loop must ask this, and stand back if so.
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }

 private:
  std::atomic<std::uint32_t> held_ = 0;
  std::atomic<bool> is_retired_ = false;
  std::atomic<std::uint32_t> waiters_ = 0;
};

}  // namespace softhca
