#pragma once

#include <atomic>

#include "core/base/time.hpp"

namespace softhca::progress {

/// How often the progress thread looks at a shard that is busy.
inline constexpr Duration kTick = 1ms;

/// Tells the progress thread whether the program is serving a shard by polling. While it is, the
/// shard's peers need ring no doorbell and the thread can stay out of the way.
class PollActivity {
 public:
  // For the program's threads, with the shard locked.

  void on_poll() { bump(polls_); }
  void on_post() { bump(posts_); }
  /// The program is about to sleep, or to spin on its memory.
  void on_leaving() { polls_at_leaving_.store(polls_.load(kRelaxed), kRelaxed); }

  // For the progress thread.

  /// Looks at what the program has done since the last call. The answers below hold until the next
  /// call.
  void update(Instant now) {
    // A program that sleeps on events polls too, but only once or twice between sleeps.
    constexpr std::uint32_t kPollsOfAPoller = 8;
    const std::uint32_t polls = polls_.load(kRelaxed);
    const std::uint32_t posts = posts_.load(kRelaxed);
    has_just_polled_ = polls != polls_seen_;
    if (has_just_polled_) last_poll_ = now;
    if (posts != posts_seen_ || has_just_polled_) active_until_ = now + kTick / 2;
    // A sender with a deep queue is busy posting for a long time between its polls.
    const bool is_poller = polls - polls_at_leaving_.load(kRelaxed) >= kPollsOfAPoller &&
                           now - last_poll_ < 10 * kTick;
    polls_seen_ = polls;
    posts_seen_ = posts;
    is_active_ = now < active_until_;
    is_polled_.store(is_poller && is_active_, kRelaxed);
  }
  /// May also be asked by other threads.
  bool is_polled() const { return is_polled_.load(kRelaxed); }
  bool has_just_polled() const { return is_polled() && has_just_polled_; }
  /// Whether the program has lately made any call here, and so needs its core.
  bool is_active() const { return is_active_; }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  /// The lock makes an atomic increment needless.
  static void bump(std::atomic<std::uint32_t>& count) {
    count.store(count.load(kRelaxed) + 1, kRelaxed);
  }

  std::atomic<std::uint32_t> polls_ = 0;
  std::atomic<std::uint32_t> posts_ = 0;
  std::atomic<std::uint32_t> polls_at_leaving_ = 0;

  alignas(64) std::atomic<bool> is_polled_ = false;
  bool is_active_ = false;
  bool has_just_polled_ = false;
  std::uint32_t polls_seen_ = 0;
  std::uint32_t posts_seen_ = 0;
  Instant last_poll_{};
  Instant active_until_{};
};

}  // namespace softhca::progress
