#pragma once

#include <atomic>

namespace softhca::progress {

/// Shows whether a thread is between placing a shard's requests and acknowledging them. A program
/// that watches its memory sees a WRITE in that time, and must not end before the sender is told.
class BatchMarker {
 public:
  // These three need the shard's lock.
  void begin() { receiver_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
  void end() {
    receiver_.store(nullptr, std::memory_order_release);
    is_watched_.store(false, std::memory_order_release);
  }

  bool is_open() const { return receiver_.load(std::memory_order_relaxed) != nullptr; }

  /// The batch in progress, if there is one, has ended once is_watched() is false.
  void watch() { is_watched_ = true; }
  bool is_watched() const { return is_watched_; }
  /// A batch of this thread's does not count: a signal handler has then interrupted it.
  bool is_open_on_another_thread() const {
    const void* receiver = receiver_.load();
    return receiver != nullptr && receiver != __builtin_thread_pointer();
  }

 private:
  std::atomic<const void*> receiver_ = nullptr;
  std::atomic<bool> is_watched_ = false;
};

}  // namespace softhca::progress
