#pragma once

#include <poll.h>

#include <array>
#include <span>

#include "core/progress/progress_machine.hpp"
#include "os/fork.hpp"
#include "runtime/links/ring/waiter_socket.hpp"
#include "runtime/progress/data_path.hpp"

namespace softhca::runtime {

/// A thread of the program, for the times when it waits for a completion event. It then serves the
/// shards in which it has armed a CQ, and their peers wake it directly. An event that went through
/// the progress thread would cost two wake-ups.
///
/// Nothing depends on its coming back from a wait: the progress thread takes over any shard that
/// has not been served for a tick. Programs cancel threads that wait, and jump out of signal
/// handlers, so nothing here needs a destructor.
class Waiter {
 public:
  /// What the thread must sleep on beside the program's own descriptors. Those that are not needed
  /// are negative.
  struct Sleep {
    Instant until = Instant::min();
    std::array<pollfd, 2> descriptors{{{.fd = -1}, {.fd = -1}}};
  };

  /// Null if this thread has armed no CQ, or if a signal handler has interrupted it in a shard.
  static Waiter* of_this_thread() {
    const bool is_able = instance.count_ != 0 && instance.generation_ == fork_generation() &&
                         !AfterUnlock::is_shard_locked();
    return is_able ? &instance : nullptr;
  }
  /// This thread has armed a CQ of `shard`, which is locked. Returns whether the thread can be
  /// expected to wait here soon, and so need not hand the shard to the progress thread.
  static bool attend(DataPath& path, DeviceShard& shard);

  // The steps of a wait on descriptors.
  void begin();
  Sleep prepare_to_sleep();
  /// `sleep` has its `revents` filled in. Returns whether any packet was served.
  bool wake_up(const Sleep& sleep);
  void end();

  // Call these around a sleep in read(), which no doorbell can end.
  /// Returns once `has_event` is true, or the progress thread has taken over.
  void spin_for(const std::atomic<bool>& has_event);
  void on_event();

  /// The thread is about to sleep where it cannot serve. Safe in a signal handler.
  void stand_down();

 private:
  std::span<DeviceShard* const> shards() const { return {shards_.data(), count_}; }
  bool make_round();
  bool serve(bool is_settling, Instant time);
  bool serve_briefly();

  [[gnu::tls_model("initial-exec")]] static constinit thread_local Waiter instance;

  /// The progress thread serves any more.
  std::array<DeviceShard*, 16> shards_{};
  std::size_t count_ = 0;
  std::uint32_t generation_ = 0;
  /// Of any device, since they all share the progress thread and the UDP port.
  DataPath* path_ = nullptr;
  const WaiterSocket* socket_ = nullptr;
  progress::ProgressMachine machine_;
  // As of the last round.
  bool uses_network_ = false;
  Instant next_timer_ = kNever;
};

}  // namespace softhca::runtime
