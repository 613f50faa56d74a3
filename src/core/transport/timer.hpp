// Timers that cost the data path no look at the clock. Starting one only queues it; its time
// begins to run when the queue is next told what time it is. So none ever fires early.
#pragma once

#include <functional>
#include <map>

#include "core/base/intrusive_list.hpp"
#include "core/base/time.hpp"

namespace softhca::transport {

class Timer;

class TimerQueue {
 public:
  /// Fires the timers that are due, and begins the time of those started since the last call.
  void advance(Instant now);

  /// When advance() next has work: in the past if a timer has yet to begin.
  Instant deadline() const;

  /// The time of the last advance().
  Instant now() const { return now_; }

 private:
  friend class Timer;
  using Schedule = std::multimap<Instant, Timer*>;

  void schedule_started();

  Instant now_{};
  IntrusiveList<Timer> started_;
  Schedule schedule_;
};

class Timer {
 public:
  Timer(TimerQueue& queue, std::function<void()> on_expiry);
  ~Timer() { stop(); }

  /// Starts, or starts afresh.
  void start(Duration duration);
  void stop();
  bool is_running() const { return running_; }

 private:
  friend class TimerQueue;

  bool running_ = false;
  TimerQueue& queue_;
  std::function<void()> on_expiry_;
  Duration duration_{};
  ListHook<Timer> started_hook_{this};
  /// Our entry of the schedule is held here while it is not in it, so that starting never
  /// allocates.
  TimerQueue::Schedule::node_type entry_;
  TimerQueue::Schedule::iterator position_;
};

}  // namespace softhca::transport
