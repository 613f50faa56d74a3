// Simulated time. It jumps from one alarm to the next, and alarms that are due together ring in
// the order in which they were set, so a run depends on nothing but its inputs.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "core/base/time.hpp"

namespace softhca::sim {

class Alarm;

class Scheduler {
 public:
  Instant now() const { return now_; }

  /// Rings the next alarm, if it is due by `limit`. Returns whether there was one.
  bool step(Instant limit = kNever);
  void run_until(Instant limit);
  void run_for(Duration duration) { run_until(now_ + duration); }

 private:
  friend class Alarm;

  struct Entry {
    Instant due;
    std::uint64_t order;
    Alarm* alarm;

    bool operator>(const Entry& other) const {
      return due != other.due ? due > other.due : order > other.order;
    }
  };

  Instant now_{};
  std::uint64_t entries_made_ = 0;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> entries_;
};

/// It must live for as long as its scheduler runs.
class Alarm {
 public:
  Alarm(Scheduler& scheduler, std::function<void()> ring)
      : scheduler_{scheduler}, ring_{std::move(ring)} {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  /// Does nothing if the alarm is already set for that time or an earlier one.
  void ring_by(Instant due) {
    due = std::max(due, scheduler_.now_);
    if (due >= due_) return;
    due_ = due;
    scheduler_.entries_.push({due, scheduler_.entries_made_++, this});
  }

 private:
  friend class Scheduler;

  Scheduler& scheduler_;
  Instant due_ = kNever;
  std::function<void()> ring_;
};

}  // namespace softhca::sim
