#include "core/lossy/timer.hpp"

namespace softhca::transport {

void TimerQueue::advance(Instant now) {
  now_ = now;
  schedule_started();
  while (!schedule_.empty() && schedule_.begin()->first <= now) {
    Entry& entry = *schedule_.begin()->second;
    stop(entry);
    entry.on_expiry();
  }
  schedule_started();
}

Instant TimerQueue::deadline() const {
  if (!started_.empty()) return now_;
  return schedule_.empty() ? kNever : schedule_.begin()->first;
}

void TimerQueue::schedule_started() {
  while (Entry* entry = started_.pop_front()) {
    entry->node.key() = now_ + entry->duration;
    entry->position = schedule_.insert(std::move(entry->node));
  }
}

void TimerQueue::start(Entry& entry, Duration duration) {
  stop(entry);
  entry.is_running = true;
  entry.duration = duration;
  started_.push_back(entry.started_hook);
}

void TimerQueue::stop(Entry& entry) {
  entry.is_running = false;
  entry.started_hook.unlink();
  if (entry.node.empty()) entry.node = schedule_.extract(entry.position);
}

Timer::Timer(TimerQueue& queue, std::function<void()> on_expiry)
    : queue_{queue}, entry_{.on_expiry = std::move(on_expiry)} {
  TimerQueue::Schedule scratch;
  entry_.node = scratch.extract(scratch.emplace(kNever, &entry_));
}

}  // namespace softhca::transport
