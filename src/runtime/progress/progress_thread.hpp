#pragma once

#include "runtime/links/udp/network.hpp"

namespace softhca::runtime {

/// Does the adapter's work whenever the program's own polls do not. It has three gaits:
///
/// - While the program polls, it only looks in once a tick.
/// - While packets flow and the program is elsewhere, it spins on them.
/// - Otherwise it is parked: asleep until a doorbell or a timer.
class ProgressThread {
 public:
  ProgressThread(EventLoop& loop, Lanes& lanes, Network& network)
      : loop_{loop}, lanes_{lanes}, network_{network} {}

  /// The thread runs until the process ends.
  Result<> start();

  /// Call after giving a lane work that may need a timer or a later look.
  void unpark() {
    if (is_parked_.load(std::memory_order_relaxed)) [[unlikely]] {
      if (is_parked_.exchange(false)) loop_.wake();
    }
  }

  /// Has it look at once, whatever its gait.
  void wake() const { loop_.wake(); }

 private:
  struct Outlook {
    bool has_moved = false;
    bool needs_tick = false;
    Instant deadline = kNever;
  };

  [[noreturn]] void run();
  bool serve_all(Instant time);
  bool program_is_active() const;
  void spin();
  Outlook prepare_to_sleep();

  EventLoop& loop_;
  Lanes& lanes_;
  Network& network_;
  Duration spin_budget_{};
  alignas(transport::kCacheLine) std::atomic<bool> is_parked_ = false;
};

}  // namespace softhca::runtime
