#include "runtime/progress/progress_thread.hpp"

#include "os/clock.hpp"
#include "os/fault_guard.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {
namespace {

/// About what a sleep and a wake-up cost. Waiting longer than that for a packet is a loss.
constexpr Duration kLongestSpin = 100us;
constexpr Duration kEventLoopInterval = 200us;

}  // namespace

Result<> ProgressThread::start() {
  const std::scoped_lock lock{starting_};
  if (has_started_) return {};
  install_fault_guard();
  SOFTHCA_TRY(loop_.open(
      [this] { log_.notice("cannot accept a local peer: there are too many open files"); }));
  const int error = start_own_thread("softhca", [this] { run(); });
  if (error != 0) return refuse(error, refusal::SystemError{"start the progress thread"});
  has_started_ = true;
  return {};
}

void ProgressThread::run() {
  guard_this_thread();
  for (Instant last_work{};;) {
    const Instant woken = now();
    if (serve_all(woken)) {
      // Spinning pays if it would have caught this packet.
      spin_budget_ = woken - last_work < 2 * kLongestSpin ? kLongestSpin : spin_budget_ / 2;
      spin();
      last_work = now();
    }

    Outlook outlook = prepare_to_sleep();
    if (!outlook.has_moved && !outlook.needs_tick) {
      // Whoever gives a shard work after this second look will see that we are parked.
      is_parked_ = true;
      outlook = prepare_to_sleep();
    }
    if (outlook.needs_tick) outlook.deadline = std::min(outlook.deadline, now() + progress::kTick);
    loop_.wait(outlook.has_moved ? Instant::min() : outlook.deadline);
    is_parked_.store(false, std::memory_order_relaxed);
  }
}

bool ProgressThread::serve_all(Instant time) {
  bool moved = false;
  bool network_is_polled = false;
  shards_.for_each_used([&](DeviceShard& shard) {
    shard.activity().update(time);
    network_is_polled |= shard.activity().has_just_polled() && shard.uses_network();
    // If it is taken, someone is at work there. We may even have preempted them.
    if (!shard.try_lock()) return;
    moved |= shard.serve();
    shard.advance(time);
    shard.unlock();
  });
  // Taking packets from under a poller would only have us fight it for its shard.
  if (!network_is_polled) moved |= udp_.receive();
  return moved;
}

bool ProgressThread::program_is_active() const {
  bool is_active = false;
  shards_.for_each_used([&](DeviceShard& shard) { is_active |= shard.activity().is_active(); });
  return is_active;
}

void ProgressThread::spin() {
  Instant time = now();
  for (Instant last_work = time, last_look_at_loop = time;
       time - last_work <= spin_budget_ && !program_is_active(); time = now()) {
    // Reading the clock takes as long as a small message does.
    constexpr int kRoundsPerLook = 16;
    bool moved = serve_all(time);
    for (int round = 0; round < kRoundsPerLook; ++round) {
      shards_.for_each_used([&](DeviceShard& shard) {
        if (shard.uses_network() || shard.is_wanted() || !shard.try_lock()) return;
        moved |= shard.serve();
        shard.unlock();
      });
    }
    if (moved) last_work = now();
    if (time - last_look_at_loop > kEventLoopInterval) {
      loop_.wait(Instant::min());
      last_look_at_loop = time;
    }
  }
}

ProgressThread::Outlook ProgressThread::prepare_to_sleep() {
  Outlook outlook;
  bool network_is_polled = false;
  shards_.for_each_used([&](DeviceShard& shard) {
    progress::PollActivity& activity = shard.activity();
    outlook.needs_tick |= activity.is_active();
    if (activity.is_polled() || !shard.try_lock()) {
      outlook.needs_tick = true;
      network_is_polled |= activity.is_polled() && shard.uses_network();
      return;
    }
    outlook.needs_tick |= shard.request_doorbells();
    outlook.has_moved |= shard.serve();
    shard.advance(now());
    outlook.needs_tick |= shard.needs_watching();
    outlook.deadline = std::min(outlook.deadline, shard.core().deadline());
    shard.unlock();
  });
  if (!network_is_polled) udp_.request_doorbell();
  return outlook;
}

}  // namespace softhca::runtime
