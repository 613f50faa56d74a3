#pragma once

#include <atomic>
#include <cstdint>

#include "os/clock.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {

/// Shows whether a thread is between placing a lane's requests and acknowledging them. A program
/// that watches its memory sees a WRITE in that time, and must not end before the sender is told.
class BatchMarker {
 public:
  // These two need the lane's lock.
  void begin() { receiver_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
  void end() {
    receiver_.store(nullptr, std::memory_order_release);
    ended_.store(ended_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  /// Returns once the batch in progress has been acknowledged. It does not wait for this thread,
  /// which a signal handler has then interrupted, nor for long for one that may be suspended.
  void wait_for_end() const {
    constexpr timespec kNap{.tv_nsec = 10'000};
    const Instant deadline = now() + 1s;
    const std::uint32_t ended = ended_.load();
    while (is_anothers() && ended_.load() == ended && now() < deadline) {
      raw_call(SYS_nanosleep, &kNap, nullptr);
    }
  }

 private:
  bool is_anothers() const {
    const void* receiver = receiver_.load();
    return receiver != nullptr && receiver != __builtin_thread_pointer();
  }

  std::atomic<const void*> receiver_ = nullptr;
  std::atomic<std::uint32_t> ended_ = 0;
};

}  // namespace softhca::runtime
