#include "core/transport/timer.hpp"

namespace softhca::transport {

void TimerQueue::advance(Instant now) {
  now_ = now;
  schedule_started();
  while (!schedule_.empty() && schedule_.begin()->first <= now) {
    Timer& timer = *schedule_.begin()->second;
    timer.stop();
    timer.on_expiry_();
  }
  schedule_started();
}

Instant TimerQueue::deadline() const {
  if (!started_.empty()) return now_;
  return schedule_.empty() ? kNever : schedule_.begin()->first;
}

void TimerQueue::schedule_started() {
  while (Timer* timer = started_.pop_front()) {
    timer->entry_.key() = now_ + timer->duration_;
    timer->position_ = schedule_.insert(std::move(timer->entry_));
  }
}

Timer::Timer(TimerQueue& queue, std::function<void()> on_expiry)
    : queue_{queue}, on_expiry_{std::move(on_expiry)} {
  TimerQueue::Schedule scratch;
  entry_ = scratch.extract(scratch.emplace(kNever, this));
}

void Timer::start(Duration duration) {
  stop();
  running_ = true;
  duration_ = duration;
  queue_.started_.push_back(started_hook_);
}

void Timer::stop() {
  running_ = false;
  started_hook_.unlink();
  if (entry_.empty()) entry_ = queue_.schedule_.extract(position_);
}

}  // namespace softhca::transport
