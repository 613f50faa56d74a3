#pragma once

#include <atomic>
#include <cstdint>

namespace softhca::transport {

/// Names a way to wake a process: through its progress thread, or through a thread of the program
/// that waits for an event. A waiter's is an even number other than 0.
enum class Doorbell : std::uint64_t { kNone = 0, kProgressThread = 1 };

/// The word in a ring by which a side that stops watching asks to be woken. It holds the progress
/// thread's doorbell, that of one waiter, or both.
class DoorbellRequest {
 public:
  struct Taken {
    bool wakes_progress_thread;
    Doorbell waiter;
  };

  /// Returns false if that was asked for already. A waiter takes the place of any other.
  bool ask(Doorbell doorbell) {
    const auto wanted = static_cast<std::uint64_t>(doorbell);
    const std::uint64_t asked = word_.load(std::memory_order_relaxed);
    if (wanted == kThread)
      return (asked & kThread) == 0 && (word_.fetch_or(kThread) & kThread) == 0;
    if ((asked & ~kThread) == wanted) return false;
    // A loop of compare-and-swap would end only when the peer let it.
    if ((word_.exchange(wanted) & kThread) != 0) word_.fetch_or(kThread);
    return true;
  }

  bool is_pending() const { return word_.load(std::memory_order_relaxed) != 0; }
  Taken take() {
    const std::uint64_t asked = word_.exchange(0);
    return {(asked & kThread) != 0, Doorbell{asked & ~kThread}};
  }

 private:
  static constexpr auto kThread = static_cast<std::uint64_t>(Doorbell::kProgressThread);

  std::atomic<std::uint64_t> word_;
};

}  // namespace softhca::transport
