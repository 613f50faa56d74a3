// Timers that cost the data path no look at the clock. Starting one only queues it; its time
// begins to run when the queue is next told what time it is. So none ever fires early.
#pragma once

#include <functional>
#include <map>

#include "core/base/intrusive_list.hpp"
#include "core/base/time.hpp"

namespace softhca::transport {

class TimerQueue {
 public:
  struct Entry;
  using Schedule = std::multimap<Instant, Entry*>;
  /// What the queue keeps of one Timer.
  struct Entry {
    bool is_running = false;
    std::function<void()> on_expiry;
    Duration duration{};
    ListHook<Entry> started_hook{this};
    /// The schedule's node is held here while it is not in it, so that starting never allocates.
    Schedule::node_type node;
    Schedule::iterator position;
  };

  void start(Entry& entry, Duration duration);
  void stop(Entry& entry);

  /// Fires the timers that are due, and begins the time of those started since the last call.
  void advance(Instant now);

  /// When advance() next has work: in the past if a timer has yet to begin.
  Instant deadline() const;

  /// The time of the last advance().
  Instant now() const { return now_; }

 private:
  void schedule_started();

  Instant now_{};
  IntrusiveList<Entry> started_;
  Schedule schedule_;
};

class Timer {
 public:
  Timer(TimerQueue& queue, std::function<void()> on_expiry);
  ~Timer() { stop(); }

  /// Starts, or starts afresh.
  void start(Duration duration) { queue_.start(entry_, duration); }
  void stop() { queue_.stop(entry_); }
  bool is_running() const { return entry_.is_running; }

 private:
  TimerQueue& queue_;
  TimerQueue::Entry entry_;
};

}  // namespace softhca::transport
