#pragma once

#include <cstdint>

#include "core/base/backoff.hpp"

namespace softhca::progress {

/// Learns whether a shard's program and its peer take turns, and with that saves a wake-up in
/// each turn. A wrong guess costs only a bounded delay.
class PingPongDetector {
 public:
  // A program that waits for a write by spinning on its memory is outside the library, where only
  // the progress thread can serve it. But just before, it polls for its own write's completion.
  // If that poll lingers until the answer has landed, no thread has to be woken.

  /// `silent_writes` is the shard's count of writes that landed with no completion.
  void on_write_posted(std::uint32_t silent_writes) {
    expects_answer_ = silent_writes != writes_at_post_;
    writes_at_post_ = silent_writes;
  }
  bool awaits_answer(std::uint32_t silent_writes) const {
    return expects_answer_ && silent_writes == writes_at_post_;
  }
  /// Asked once for each awaited answer.
  bool should_linger() {
    expects_answer_ = false;
    return lingering_.should_try();
  }
  void on_linger_end(bool was_answered) { lingering_.on_outcome(was_answered); }

 private:
  bool expects_answer_ = false;
  std::uint32_t writes_at_post_ = 0;
  Backoff lingering_;
};

}  // namespace softhca::progress
