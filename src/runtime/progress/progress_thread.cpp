#include "runtime/progress/progress_thread.hpp"

#include "os/clock.hpp"
#include "os/fault_guard.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {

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
  using State = progress::ProgressMachine::State;
  constexpr Duration kEventLoopInterval = 200us;
  guard_this_thread();
  progress::ProgressMachine machine;
  Round round;
  for (Instant last_look_at_loop{};;) {
    const State state = machine.state();
    if (state == State::kTicking)
      round.deadline = std::min(round.deadline, now() + progress::kTick);
    if (machine.sleeps() || now() - last_look_at_loop > kEventLoopInterval) {
      loop_.wait(machine.sleeps() ? round.deadline : Instant::min());
      last_look_at_loop = now();
    }
    // Whoever gives a shard work after the round that follows will see that we are parked.
    const bool is_parking = state == State::kParking;
    if (is_parking || is_parked_.load(std::memory_order_relaxed)) is_parked_ = is_parking;

    round = serve_all(machine.asks_for_doorbells());
    if (state == State::kSpinning && !round.found.is_program_active)
      round.found.has_moved |= serve_rings();
    machine.advance(round.found, now());
  }
}

ProgressThread::Round ProgressThread::serve_all(bool asks_for_doorbells) {
  Round round;
  bool is_network_polled = false;
  shards_.for_each_used([&](DeviceShard& shard) {
    progress::PollActivity& activity = shard.activity();
    activity.update(now());
    round.found.is_program_active |= activity.is_active();
    const bool is_polled = asks_for_doorbells ? activity.is_polled() : activity.has_just_polled();
    is_network_polled |= is_polled && shard.uses_network();
    // If it is taken, someone is at work there. We may even have preempted them.
    if ((asks_for_doorbells && is_polled) || !shard.try_lock()) {
      round.found.needs_tick = true;
      return;
    }
    if (asks_for_doorbells) round.found.needs_tick |= shard.request_doorbells();
    if (is_parked_.load(std::memory_order_relaxed))
      shard.deferred().add(transport::DeferredWork::kParkedThread);
    round.found.has_moved |= shard.serve();
    shard.advance(now());
    round.found.needs_tick |= shard.needs_watching();
    round.deadline = std::min(round.deadline, shard.core().deadline());
    shard.unlock();
  });
  // Taking packets from under a poller would only have us fight it for its shard.
  if (is_network_polled) return round;
  if (asks_for_doorbells) {
    udp_.request_doorbell();
  } else {
    round.found.has_moved |= udp_.receive();
  }
  return round;
}

/// Looks many times, since the rest of a round takes as long as a small message does.
bool ProgressThread::serve_rings() {
  constexpr int kLooks = 32;
  bool has_moved = false;
  for (int look = 0; look < kLooks; ++look) {
    shards_.for_each_used([&](DeviceShard& shard) {
      if (shard.uses_network() || shard.is_wanted() || !shard.try_lock()) return;
      has_moved |= shard.serve();
      shard.unlock();
    });
  }
  return has_moved;
}

}  // namespace softhca::runtime
