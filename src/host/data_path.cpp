#include "host/data_path.hpp"

#include <sched.h>

#include "host/clock.hpp"

namespace softhca::host {
namespace {

/// Below this, the answer is probably on its way, and any chore would delay it.
constexpr Duration kIdleBeforeChores = 2us;
constexpr Duration kIdleBeforeYield = 20us;
constexpr Duration kRingLinger = 20us;
constexpr Duration kNetworkLinger = 100us;

const void* this_thread() { return &detail::thread_is_guarded; }

}  // namespace

Lane& DataPath::serve_network(Lane& lane, adapter::CqObject& cq) {
  lane.rhythm().on_no_answer();
  lane.unlock();
  if (network_.receive(Caller::kProgram)) progress_.unpark();
  return lock(cq);
}

/// What a poller does now and then while it keeps finding nothing.
Lane& DataPath::do_chores(Lane& lane, adapter::CqObject& cq) {
  const Instant time = now();
  Lane::Idleness& idleness = lane.idleness();
  if (idleness.empty_polls == kPollsPerChore) idleness.since = time;
  if (idleness.thread.load(std::memory_order_relaxed) != this_thread()) {
    idleness.thread.store(this_thread(), std::memory_order_relaxed);
  }
  const Duration idle = time - idleness.since;
  bool gives_way = lane.is_wanted();
  if (idle >= kIdleBeforeChores) {
    lane.advance(time);
    gives_way |= lane.nudge_idle_readers(time) || idle >= kIdleBeforeYield;
  }

  lane.unlock();
  help_other_lanes(lane);
  // The thread that we wait for may need this core, or this lock.
  if (gives_way) sched_yield();
  return lock(cq);
}

/// One thread often runs both ends of a connection, and polls only the one that it waits for.
void DataPath::help_other_lanes(const Lane& own) {
  lanes_.for_each_used([&](Lane& lane) {
    if (&lane == &own) return;
    const bool is_anothers =
        lane.attendance().is_polled() &&
        lane.idleness().thread.load(std::memory_order_relaxed) != this_thread();
    if (is_anothers || !lane.try_lock()) return;
    if (lane.serve()) progress_.unpark();
    lane.unlock();
  });
}

Lane& DataPath::linger(Lane& lane, adapter::CqObject& cq) {
  constexpr std::uint32_t kRoundsPerLook = 32;
  if (cq.queue.size() != 1) return lane;
  if (!lane.rhythm().should_linger()) {
    leave(lane);
    return lane;
  }

  const std::uint32_t writes = lane.shard().silent_writes();
  Instant deadline = kNever;
  for (std::uint32_t round = 1; lane.shard().silent_writes() == writes; ++round) {
    if (cq.queue.size() != 1 || lane.is_wanted()) return lane;
    lane.serve(Caller::kProgram);
    if (lane.uses_network()) {
      lane.unlock();
      network_.receive(Caller::kProgram);
      if (Lane& current = lock(cq); &current != &lane) return current;
    }
    if (round % kRoundsPerLook != 0) continue;
    if (deadline == kNever) deadline = now() + (lane.uses_network() ? kNetworkLinger : kRingLinger);
    if (now() > deadline) {
      lane.rhythm().on_linger_end(false);
      leave(lane);
      return lane;
    }
  }
  lane.rhythm().on_linger_end(true);
  return lane;
}

/// Hands the lane over to the progress thread.
void DataPath::leave(Lane& lane) {
  lane.attendance().on_leaving();
  lane.request_doorbells();
  // What came before the request has rung no doorbell.
  if (lane.serve()) progress_.wake();
  if (lane.uses_network()) network_.request_doorbell();
  progress_.unpark();
}

void DataPath::arm(adapter::CqObject& cq, bool solicited_only) {
  Lane& lane = lock(cq);
  cq.queue.arm(solicited_only);
  leave(lane);
  lane.unlock();
}

}  // namespace softhca::host
