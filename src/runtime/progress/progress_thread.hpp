#pragma once

#include "core/progress/progress_machine.hpp"
#include "runtime/progress/shard_table.hpp"

namespace softhca::runtime {

/// Does the work of all the process's devices whenever the program's own threads do not. While the
/// program polls or waits, it only looks in once a tick. While packets flow and the program is
/// elsewhere, it spins on them. Otherwise it is parked. progress::ProgressMachine decides which.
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

  /// Has it look at once, whatever its state.
  void wake() const { loop_.wake(); }

 private:
  struct Round {
    progress::ProgressMachine::Findings found;
    /// Of the first timer.
    Instant deadline = kNever;
  };

  [[noreturn]] void run();
  Round serve_all(bool asks_for_doorbells);
  bool serve_rings();

  EventLoop& loop_;
  UdpReceiver& udp_;
  Log& log_;
  ShardTable shards_;
  std::mutex starting_;
  bool has_started_ = false;
  alignas(transport::kCacheLine) std::atomic<bool> is_parked_ = false;
};

}  // namespace softhca::runtime
