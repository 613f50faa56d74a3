#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"
#include "os/raw_call.hpp"

namespace softhca {

/// Events for the program, behind a descriptor that is readable while any wait. The descriptor is
/// the program's to poll and to make non-blocking, and a forked child keeps it.
template <typename Event>
class EventQueue {
 public:
  Result<int> open() {
    descriptor_ = Descriptor{eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), Descriptor::InChild::kKept};
    if (!descriptor_) return system_error("make an event descriptor");
    return descriptor_.get();
  }

  void close() { descriptor_ = {}; }

  void push(const Event& event) {
    {
      const std::scoped_lock lock{mutex_};
      events_.push_back(event);
      has_events_ = true;
    }
    const std::uint64_t one = 1;
    raw_call(SYS_write, descriptor_.get(), &one, sizeof one);
  }

  const std::atomic<bool>& has_events() const { return has_events_; }
  /// Whether take() would sleep if there were no event.
  bool blocks() const {
    return (raw_call(SYS_fcntl, descriptor_.get(), F_GETFL) & O_NONBLOCK) == 0;
  }

  /// Waits as read() does, and fails as it does, with errno set. `on_taken(event)` runs before
  /// any withdraw() can miss the event.
  ///
  /// Programs cancel threads that wait here, so no caller may have a destructor pending.
  template <typename Action>
  bool take(Action on_taken) {
    for (std::uint64_t one = 0;;) {
      if (read(descriptor_.get(), &one, sizeof one) < 0) return false;
      if (pop(on_taken)) return true;
    }
  }

  /// Drops the waiting events that `matches`.
  template <typename Predicate>
  void withdraw(Predicate matches) {
    const std::scoped_lock lock{mutex_};
    for (auto dropped = std::erase_if(events_, matches); dropped != 0; --dropped) {
      // Where this fails, the descriptor is readable once too often, which take() survives.
      std::uint64_t one = 0;
      const iovec into{&one, sizeof one};
      raw_call(SYS_preadv2, descriptor_.get(), &into, 1, -1L, -1L, RWF_NOWAIT);
    }
    has_events_ = !events_.empty();
  }

 private:
  template <typename Action>
  [[gnu::noinline]] bool pop(Action& on_taken) {
    const std::scoped_lock lock{mutex_};
    if (events_.empty()) return false;
    on_taken(events_.front());
    events_.pop_front();
    has_events_ = !events_.empty();
    return true;
  }

  Descriptor descriptor_;
  std::atomic<bool> has_events_ = false;
  std::mutex mutex_;
  std::deque<Event> events_;
};

}  // namespace softhca
