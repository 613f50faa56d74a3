#pragma once

#include <atomic>
#include <cstdint>

namespace softhca::progress {

/// Shows whether a thread is between placing a shard's requests and acknowledging them. A program
/// that watches its memory sees a WRITE in that time, and must not end before the sender is told.
class BatchMarker {
 public:
  // These two need the shard's lock.
  void begin() { receiver_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
  void end() {
    receiver_.store(nullptr, std::memory_order_release);
    ended_.store(ended_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  std::uint32_t batches_ended() const { return ended_.load(); }
  /// A batch of this thread's does not count: a signal handler has then interrupted it.
  bool is_open_on_another_thread() const {
    const void* receiver = receiver_.load();
    return receiver != nullptr && receiver != __builtin_thread_pointer();
  }

 private:
  std::atomic<const void*> receiver_ = nullptr;
  std::atomic<std::uint32_t> ended_ = 0;
};

}  // namespace softhca::progress
