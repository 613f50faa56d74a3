#include "runtime/progress/progress_thread.hpp"

#include "os/clock.hpp"
#include "os/fault_guard.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {
namespace {

/// About what a sleep and a wake-up cost. Waiting longer than that for a packet is a loss.
constexpr Duration kLongestSpin = 100us;
constexpr Duration kChoresInterval = 200us;

}  // namespace

Result<> ProgressThread::start() {
  const int error = start_own_thread("softhca", [this] { run(); });
  if (error != 0) return refuse(error, refusal::SystemError{"start the progress thread"});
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
      // Whoever gives a lane work after this second look will see that we are parked.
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
  lanes_.for_each_used([&](Lane& lane) {
    lane.activity().update(time);
    network_is_polled |= lane.activity().has_just_polled() && lane.uses_network();
    // If it is taken, someone is at work there. We may even have preempted them.
    if (!lane.try_lock()) return;
    moved |= lane.serve();
    lane.advance(time);
    lane.unlock();
  });
  // Taking packets from under a poller would only have us fight it for its lane.
  if (!network_is_polled) moved |= network_.receive();
  return moved;
}

bool ProgressThread::program_is_active() const {
  bool is_active = false;
  lanes_.for_each_used([&](Lane& lane) { is_active |= lane.activity().is_active(); });
  return is_active;
}

void ProgressThread::spin() {
  Instant time = now();
  for (Instant last_work = time, last_chores = time;
       time - last_work <= spin_budget_ && !program_is_active(); time = now()) {
    // Reading the clock takes as long as a small message does.
    constexpr int kRoundsPerLook = 16;
    bool moved = serve_all(time);
    for (int round = 0; round < kRoundsPerLook; ++round) {
      lanes_.for_each_used([&](Lane& lane) {
        if (lane.uses_network() || lane.is_wanted() || !lane.try_lock()) return;
        moved |= lane.serve();
        lane.unlock();
      });
    }
    if (moved) last_work = now();
    if (time - last_chores > kChoresInterval) {
      loop_.wait(Instant::min());
      last_chores = time;
    }
  }
}

ProgressThread::Outlook ProgressThread::prepare_to_sleep() {
  Outlook outlook;
  bool network_is_polled = false;
  lanes_.for_each_used([&](Lane& lane) {
    progress::PollActivity& activity = lane.activity();
    outlook.needs_tick |= activity.is_active();
    if (activity.is_polled() || !lane.try_lock()) {
      outlook.needs_tick = true;
      network_is_polled |= activity.is_polled() && lane.uses_network();
      return;
    }
    outlook.needs_tick |= lane.request_doorbells();
    outlook.has_moved |= lane.serve();
    lane.advance(now());
    outlook.needs_tick |= lane.needs_watching();
    outlook.deadline = std::min(outlook.deadline, lane.shard().deadline());
    lane.unlock();
  });
  if (!network_is_polled) network_.request_doorbell();
  return outlook;
}

}  // namespace softhca::runtime
