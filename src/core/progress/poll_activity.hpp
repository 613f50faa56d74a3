#pragma once

#include <atomic>

#include "core/base/time.hpp"

namespace softhca::progress {

/// Stands for the calling thread.
inline const void* this_thread() { return __builtin_thread_pointer(); }

/// How often the progress thread looks at a shard that is busy.
inline constexpr Duration kTick = 1ms;

/// Tells the progress thread whether the program is serving a shard, by polling or by waiting for
/// an event. While it is, the shard's peers need not wake the thread, which can stay out of the
/// way.
class PollActivity {
 public:
  // For the program's threads, with the shard locked.

  void on_poll() { bump(polls_); }
  void on_post() { has_posted_.store(true, kRelaxed); }
  /// `thread` keeps finding nothing.
  void on_idle_polls(const void* thread) {
    if (poller_.load(kRelaxed) == thread) return;
    poller_.store(thread, kRelaxed);
    waiter_.store(nullptr, kRelaxed);
  }
  /// `thread` serves the shard as it waits for an event.
  void on_wait(const void* thread) {
    bump(polls_, kPollsOfAPoller);
    waiter_.store(thread, kRelaxed);
  }

  // For the program's threads, with or without the lock.

  /// The program is about to sleep where it cannot serve, or to spin on its memory.
  void on_leaving() {
    polls_at_leaving_.store(polls_.load(kRelaxed), kRelaxed);
    forget_threads();
  }
  // These go by what has happened since the program last left or fell silent.
  bool expects_back(const void* thread) const { return waiter_.load(kRelaxed) == thread; }
  bool is_poller(const void* thread) const { return poller_.load(kRelaxed) == thread; }
  bool has_poller_but(const void* thread) const {
    return !is_poller(nullptr) && !is_poller(thread);
  }

  // A waiter calls these around a sleep. One that is cancelled stays counted, which costs only
  // speed.
  void on_sleep() { sleepers_.fetch_add(1, kRelaxed); }
  void on_waking() { sleepers_.fetch_sub(1, kRelaxed); }
  bool has_sleeper() const { return sleepers_.load(kRelaxed) != 0; }

  // For the progress thread.

  /// Looks at what the program has done since the last call. The answers below hold until the next
  /// call.
  void update(Instant now) {
    const std::uint32_t polls = polls_.load(kRelaxed);
    const bool has_posted = has_posted_.load(kRelaxed) && has_posted_.exchange(false, kRelaxed);
    has_just_polled_ = polls != polls_seen_;
    if (has_just_polled_) last_poll_ = now;
    if (has_posted || has_just_polled_) active_until_ = now + kTick / 2;
    // A sender with a deep queue is busy posting for a long time between its polls.
    const bool is_poller = polls - polls_at_leaving_.load(kRelaxed) >= kPollsOfAPoller &&
                           now - last_poll_ < 10 * kTick;
    polls_seen_ = polls;
    is_active_ = now < active_until_;
    if (!is_active_) forget_threads();
    is_polled_.store(is_poller && is_active_, kRelaxed);
  }
  /// May also be asked by other threads.
  bool is_polled() const { return is_polled_.load(kRelaxed); }
  bool has_just_polled() const { return is_polled() && has_just_polled_; }
  /// Whether the program has lately made any call here, and so needs its core.
  bool is_active() const { return is_active_; }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  /// A program that sleeps on events polls too, but only once or twice between sleeps.
  static constexpr std::uint32_t kPollsOfAPoller = 8;

  void forget_threads() {
    poller_.store(nullptr, kRelaxed);
    waiter_.store(nullptr, kRelaxed);
  }
  /// The lock makes an atomic increment needless.
  static void bump(std::atomic<std::uint32_t>& count, std::uint32_t by = 1) {
    count.store(count.load(kRelaxed) + by, kRelaxed);
  }

  std::atomic<std::uint32_t> polls_ = 0;
  std::atomic<bool> has_posted_ = false;
  std::atomic<std::uint32_t> polls_at_leaving_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
  std::atomic<const void*> waiter_ = nullptr;
  std::atomic<const void*> poller_ = nullptr;

  alignas(64) std::atomic<bool> is_polled_ = false;
  bool is_active_ = false;
  bool has_just_polled_ = false;
  std::uint32_t polls_seen_ = 0;
  Instant last_poll_{};
  Instant active_until_{};
};

}  // namespace softhca::progress
