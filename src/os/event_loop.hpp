#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "core/base/time.hpp"
#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"

namespace softhca {

/// What the progress thread sleeps on. Any thread may add to it. Handlers run on the progress
/// thread, with no lock held.
class EventLoop {
 public:
  using Handler = std::function<void()>;

  /// Calls a handler at the time that was last set.
  class Alarm {
   public:
    Alarm(EventLoop& loop, Handler handler) : loop_{loop}, handler_{std::move(handler)} {}
    void set(Instant time);
    /// For the loop. Returns when it is next due, which is at once if it has rung.
    Instant ring_if_due();

   private:
    EventLoop& loop_;
    Handler handler_;
    std::atomic<Instant> time_ = kNever;
  };

  /// `on_shortage` hears of each connection that is turned away for lack of a descriptor.
  Result<> open(Handler on_shortage = [] {});

  /// Calls `handler` whenever the descriptor can be read, or has hung up.
  void watch(const Descriptor& descriptor, Handler handler);
  /// The same, but only once for each rearm().
  void watch_once(const Descriptor& descriptor, Handler handler);
  /// While `is_wanted`, the handler of watch() is also called when the descriptor can be written.
  void watch_for_room(const Descriptor& descriptor, bool is_wanted);
  void rearm(const Descriptor& descriptor);
  void forget(const Descriptor& descriptor);
  /// Gives `handler` each connection that our own user makes to a local socket.
  void accept(const Descriptor& listener, std::function<void(Descriptor)> handler);
  /// The alarm lives as long as the loop.
  Alarm& add_alarm(Handler handler);

  /// Ends the current or the next wait().
  void wake() const;
  /// Sleeps until `deadline` or the first event, and runs the handlers that are due.
  void wait(Instant deadline);
  /// Whether the caller is the thread that runs the handlers, and so must not wait for their work.
  bool is_own_thread() const { return thread_ == std::this_thread::get_id(); }

 private:
  struct Watch {
    Handler handler;
    std::atomic<std::uint32_t> events;
  };

  std::shared_ptr<Watch> find(const void* identity);
  void add(const Descriptor& descriptor, std::uint32_t events, Handler handler);
  void control(int operation, int number, const void* identity, std::uint32_t events) const;
  void turn_away(const Descriptor& listener);
  /// Returns when the next one is due.
  Instant ring_alarms();

  Descriptor epoll_;
  Descriptor wake_;
  /// Given up for a moment when there is no other.
  Descriptor spare_;
  Handler on_shortage_;
  std::atomic<std::thread::id> thread_;
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<Watch>> watches_;
  std::list<Alarm> alarms_;
};

}  // namespace softhca
