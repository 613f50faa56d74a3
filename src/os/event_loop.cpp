#include "os/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <thread>

#include "os/clock.hpp"
#include "os/local_socket.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

/// Versions that do not know epoll_pwait2 print a warning about it.
bool is_under_valgrind() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  return preloaded != nullptr && std::strstr(preloaded, "vgpreload") != nullptr;
}

long wait_for_events(int epoll, std::span<epoll_event> events, Duration timeout) {
  // Linux before 5.11 has only the call that counts in milliseconds. So have some sandboxes, which
  // refuse the other with an errno of their own choice.
  static std::atomic<bool> has_fine_timeouts = !is_under_valgrind();
  if (has_fine_timeouts) {
    const timespec time{.tv_sec = timeout / 1s, .tv_nsec = (timeout % 1s).count()};
    const long count =
        raw_call(__NR_epoll_pwait2, epoll, events.data(), events.size(), &time, nullptr, 0);
    if (count >= 0 || count == -EINTR) return count;
    has_fine_timeouts = false;
  }
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  return raw_call(SYS_epoll_pwait, epoll, events.data(), events.size(), milliseconds, nullptr, 0);
}

}  // namespace

Result<> EventLoop::open(Handler on_shortage) {
  auto epoll = Descriptor::from(epoll_create1, EPOLL_CLOEXEC);
  auto wake = Descriptor::from(eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK);
  auto spare = Descriptor::from(eventfd, 0, EFD_CLOEXEC);
  if (!epoll || !wake || !spare) return system_error("make the descriptors of the progress thread");
  epoll_ = std::move(epoll);
  wake_ = std::move(wake);
  spare_ = std::move(spare);
  on_shortage_ = std::move(on_shortage);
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
  const void* identity = descriptor.identity();
  const auto watch = std::make_shared<Watch>(std::move(handler), events);
  // forget() takes this away before the watch goes.
  descriptor.on_move([this, identity, &wanted = watch->events](int from, int to) {
    control(EPOLL_CTL_DEL, from, identity, 0);
    control(EPOLL_CTL_ADD, to, identity, wanted);
  });
  const std::scoped_lock lock{mutex_};
  watches_[identity] = watch;
  control(EPOLL_CTL_ADD, descriptor.get(), identity, events);
}

void EventLoop::control(int operation, int number, const void* identity,
                        std::uint32_t events) const {
  epoll_event event{.events = events, .data = {.ptr = const_cast<void*>(identity)}};
  raw_call(SYS_epoll_ctl, epoll_.get(), operation, number, &event);
}

void EventLoop::watch_for_room(const Descriptor& descriptor, bool is_wanted) {
  const std::shared_ptr<Watch> watch = find(descriptor.identity());
  if (!watch) return;
  watch->events = is_wanted ? EPOLLIN | EPOLLOUT : EPOLLIN;
  control(EPOLL_CTL_MOD, descriptor.get(), descriptor.identity(), watch->events);
}

void EventLoop::rearm(const Descriptor& descriptor) {
  control(EPOLL_CTL_MOD, descriptor.get(), descriptor.identity(), EPOLLIN | EPOLLONESHOT);
}

void EventLoop::forget(const Descriptor& descriptor) {
  const void* identity = descriptor.identity();
  descriptor.on_move(nullptr);
  control(EPOLL_CTL_DEL, descriptor.get(), identity, 0);
  const std::scoped_lock lock{mutex_};
  watches_.erase(identity);
}

void EventLoop::accept(const Descriptor& listener, std::function<void(Descriptor)> handler) {
  watch(listener, [this, &listener, handler = std::move(handler)] {
    if (Descriptor connection = accept_from(listener)) return handler(std::move(connection));
    if (errno == EMFILE || errno == ENFILE) turn_away(listener);
  });
}

/// Left in the backlog, the caller would wait for ever, and we would spin.
void EventLoop::turn_away(const Descriptor& listener) {
  on_shortage_();
  spare_ = {};
  const bool has_left = static_cast<bool>(accept_from(listener));
  spare_ = Descriptor::from(eventfd, 0, EFD_CLOEXEC);
  // The program took the descriptor first.
  if (!has_left) std::this_thread::sleep_for(5ms);
}

EventLoop::Alarm& EventLoop::add_alarm(Handler handler) {
  const std::scoped_lock lock{mutex_};
  return alarms_.emplace_back(*this, std::move(handler));
}

void EventLoop::Alarm::set(Instant time) {
  const Instant before = time_.exchange(time);
  if (time < before) loop_.wake();
}

Instant EventLoop::Alarm::ring_if_due() {
  Instant due = time_;
  if (due == kNever || due > now()) return due;
  // If it has just been set anew, the loop looks again.
  if (time_.compare_exchange_strong(due, kNever)) handler_();
  return Instant::min();
}

void EventLoop::wake() const {
  const std::uint64_t one = 1;
  raw_call(SYS_write, wake_.get(), &one, sizeof one);
}

void EventLoop::wait(Instant deadline) {
  constexpr Duration kLongestSleep = 1h;
  thread_ = std::this_thread::get_id();
  deadline = std::min(deadline, ring_alarms());
  const Instant start = now();
  const Duration timeout = deadline <= start ? 0ns : std::min(deadline - start, kLongestSleep);

  std::array<epoll_event, 16> events{};
  const long count = wait_for_events(epoll_.get(), events, timeout);
  // A program that closes our descriptors by a raw system call must not leave us spinning.
  if (count == -EBADF || count == -EINVAL) pause();
  for (long i = 0; i < count; ++i) {
    if (const std::shared_ptr<Watch> watch = find(events[i].data.ptr)) watch->handler();
  }
}

std::shared_ptr<EventLoop::Watch> EventLoop::find(const void* identity) {
  const std::scoped_lock lock{mutex_};
  const auto found = watches_.find(identity);
  return found != watches_.end() ? found->second : nullptr;
}

Instant EventLoop::ring_alarms() {
  Instant next = kNever;
  std::unique_lock lock{mutex_};
  for (Alarm& alarm : alarms_) {
    lock.unlock();
    next = std::min(next, alarm.ring_if_due());
    lock.lock();
  }
  return next;
}

}  // namespace softhca
