#include "sim/network/scheduler.hpp"

namespace softhca::sim {

bool Scheduler::step(Instant limit) {
  while (!entries_.empty() && entries_.top().due <= limit) {
    const Entry entry = entries_.top();
    entries_.pop();
    // An alarm that was brought forward leaves its old entry behind.
    if (entry.event->due != entry.due) continue;
    now_ = entry.due;
    entry.event->due = kNever;
    entry.event->ring();
    return true;
  }
  return false;
}

void Scheduler::run_until(Instant limit) {
  while (step(limit)) {
  }
  now_ = std::max(now_, limit);
}

}  // namespace softhca::sim
