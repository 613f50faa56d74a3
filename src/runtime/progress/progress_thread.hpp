#pragma once

#include "runtime/progress/shard_table.hpp"

namespace softhca::runtime {

/// Does the work of all the process's devices whenever the program's own polls do not. It has three
/// modes:
///
/// - While the program polls, it only looks in once a tick.
/// - While packets flow and the program is elsewhere, it spins on them.
/// - Otherwise it is parked: asleep until a doorbell or a timer.
class ProgressThread {
 public:
  ProgressThread(EventLoop& loop, UdpReceiver& udp, Log& log) : loop_{loop}, udp_{udp}, log_{log} {}

  /// Opens the event loop, and starts the thread, which runs until the process ends. Once it has
  /// succeeded, later calls do nothing.
  Result<> start();

  ShardTable& shards() { return shards_; }

  /// Call after giving a shard work that may need a timer or a later look.
  void unpark() {
    if (!is_parked_.load(std::memory_order_relaxed)) [[likely]]
      return;
    const bool was_parked = is_parked_.exchange(false);
    if (was_parked) loop_.wake();
  }

  /// Has it look at once, whatever its mode.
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
  UdpReceiver& udp_;
  Log& log_;
  ShardTable shards_;
  std::mutex starting_;
  bool has_started_ = false;
  Duration spin_budget_{};
  alignas(transport::kCacheLine) std::atomic<bool> is_parked_ = false;
};

}  // namespace softhca::runtime
