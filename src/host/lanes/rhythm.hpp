#pragma once

#include <cstdint>
#include <utility>

#include "host/lanes/backoff.hpp"

namespace softhca::host {

/// Learns whether a lane's program and its peer take turns, and with that saves a wake-up or a
/// packet in each turn. A wrong guess costs only a bounded delay.
class Rhythm {
 public:
  // A program that waits for a write by spinning on its memory is outside the library, where only
  // the progress thread can serve it. But just before, it polls for its own write's completion.
  // If that poll lingers until the answer has landed, no thread has to be woken.

  /// `silent_writes` is the shard's count of writes that landed with no completion.
  void on_write_posted(std::uint32_t silent_writes) {
    expects_answer_ = std::exchange(writes_at_post_, silent_writes) != silent_writes;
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

  // An acknowledgement costs as much as a request, unless it leaves in the same batch.

  /// The program's own poll has taken in something that needs an acknowledgement. Returns whether
  /// that should wait for the program's answer.
  bool on_request_polled() {
    constexpr std::uint32_t kProof = 3;
    if (std::exchange(awaits_post_, true)) prompt_answers_ = 0;
    return prompt_answers_ >= kProof;
  }
  void on_post() { prompt_answers_ += std::exchange(awaits_post_, false) ? 1 : 0; }
  /// The program has gone back to polling, or the progress thread has had to step in.
  void on_no_answer() {
    if (std::exchange(awaits_post_, false)) prompt_answers_ = 0;
  }

 private:
  bool expects_answer_ = false;
  bool awaits_post_ = false;
  std::uint32_t writes_at_post_ = 0;
  Backoff lingering_;
  std::uint32_t prompt_answers_ = 0;
};

}  // namespace softhca::host
