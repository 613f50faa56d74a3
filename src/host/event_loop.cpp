#include "host/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <span>

#include "host/clock.hpp"
#include "host/raw_call.hpp"

namespace softhca::host {
namespace {

long wait_for_events(int epoll, std::span<epoll_event> events, Duration timeout) {
  // Linux before 5.11, and some sandboxes, have only the call that counts in milliseconds.
  static bool has_fine_timeouts = true;
  if (has_fine_timeouts) {
    const timespec time{.tv_sec = timeout / 1s, .tv_nsec = (timeout % 1s).count()};
    const long count =
        raw_call(SYS_epoll_pwait2, epoll, events.data(), events.size(), &time, nullptr, 0);
    if (count != -ENOSYS && count != -EPERM) return count;
    has_fine_timeouts = false;
  }
  return epoll_wait(
      epoll, events.data(), static_cast<int>(events.size()),
      static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count()));
}

}  // namespace

Result<> EventLoop::open() {
  Descriptor epoll{epoll_create1(EPOLL_CLOEXEC)};
  Descriptor wake{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  if (!epoll || !wake) return system_error("make the descriptors of the progress thread");
  epoll_ = std::move(epoll);
  wake_ = std::move(wake);
  // Each write is an edge, so the counter need never be read.
  add(wake_, EPOLLIN | EPOLLET, [] {});
  return {};
}

void EventLoop::watch(const Descriptor& descriptor, Handler handler) {
  add(descriptor, EPOLLIN, std::move(handler));
}

void EventLoop::watch_once(const Descriptor& descriptor, Handler handler) {
  add(descriptor, EPOLLIN | EPOLLONESHOT, std::move(handler));
}

void EventLoop::add(const Descriptor& descriptor, std::uint32_t events, Handler handler) {
  const std::scoped_lock lock{mutex_};
  handlers_[descriptor.get()] = std::make_shared<Handler>(std::move(handler));
  epoll_event event{.events = events, .data = {.fd = descriptor.get()}};
  raw_call(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, descriptor.get(), &event);
}

void EventLoop::rearm(const Descriptor& descriptor) {
  epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = descriptor.get()}};
  raw_call(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_MOD, descriptor.get(), &event);
}

void EventLoop::forget(const Descriptor& descriptor) {
  const int number = descriptor.get();
  raw_call(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, number, nullptr);
  const std::scoped_lock lock{mutex_};
  handlers_.erase(number);
}

EventLoop::Alarm& EventLoop::add_alarm(Handler handler) {
  const std::scoped_lock lock{mutex_};
  return alarms_.emplace_back(*this, std::move(handler));
}

void EventLoop::Alarm::set(Instant time) {
  const std::scoped_lock lock{loop_.mutex_};
  if (time < std::exchange(time_, time)) loop_.wake();
}

void EventLoop::wake() const {
  const std::uint64_t one = 1;
  raw_call(SYS_write, wake_.get(), &one, sizeof one);
}

void EventLoop::wait(Instant deadline) {
  constexpr Duration kLongestSleep = 1h;
  deadline = std::min(deadline, ring_alarms());
  const Instant start = now();
  const Duration timeout = deadline <= start ? 0ns : std::min(deadline - start, kLongestSleep);

  std::array<epoll_event, 16> events{};
  const long count = wait_for_events(epoll_.get(), events, timeout);
  // A program that closes every descriptor before it exits or execs must not leave us spinning.
  if (count == -EBADF || count == -EINVAL) pause();
  for (long i = 0; i < count; ++i) dispatch(events[i].data.fd);
}

void EventLoop::dispatch(int descriptor) {
  std::unique_lock lock{mutex_};
  const auto found = handlers_.find(descriptor);
  if (found == handlers_.end()) return;
  const std::shared_ptr<Handler> handler = found->second;
  lock.unlock();
  (*handler)();
}

Instant EventLoop::ring_alarms() {
  Instant next = kNever;
  std::unique_lock lock{mutex_};
  for (Alarm& alarm : alarms_) {
    if (alarm.time_ != kNever && alarm.time_ <= now()) {
      alarm.time_ = kNever;
      lock.unlock();
      alarm.handler_();
      lock.lock();
      // The handler may have left work for our caller.
      next = Instant::min();
    }
    next = std::min(next, alarm.time_);
  }
  return next;
}

}  // namespace softhca::host
