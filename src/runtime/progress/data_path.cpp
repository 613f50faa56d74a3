#include "runtime/progress/data_path.hpp"

#include "os/clock.hpp"
#include "os/give_way.hpp"

namespace softhca::runtime {
namespace {

/// Below this, the answer is probably on its way, and any chore would delay it.
constexpr Duration kIdleBeforeChores = 2us;
constexpr Duration kIdleBeforeYield = 20us;
constexpr Duration kRingLinger = 20us;
constexpr Duration kNetworkLinger = 100us;
constexpr Duration kLongestEventSpin = 50us;
constexpr int kEventSpinCredit = 4;

template <typename Action>
void for_each_lane(Lanes& all, unsigned chosen, Action action) {
  for (; chosen != 0; chosen &= chosen - 1) {
    Lane& lane = all[std::countr_zero(chosen)];
    const std::scoped_lock lock{lane};
    action(lane);
  }
}

const void* this_thread() { return &detail::thread_is_guarded; }

}  // namespace

Lane& DataPath::serve_network(Lane& lane, adapter::CqObject& cq) {
  lane.unlock();
  if (network_.receive()) progress_.unpark();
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
    gives_way |= lane.wake_idle_readers(time) || idle >= kIdleBeforeYield;
  }

  lane.unlock();
  help_other_lanes(lane);
  if (!gives_way) return lock(cq);
  // The thread that we wait for may need this core, or this lock.
  give_way();
  // Milliseconds may have passed. A program that now found the queue empty would hear of a
  // disconnection before the completions that preceded it.
  return serve(lock(cq), cq);
}

/// One thread often runs both ends of a connection, and polls only the one that it waits for.
void DataPath::help_other_lanes(const Lane& own) {
  lanes_.for_each_used([&](Lane& lane) {
    if (&lane == &own) return;
    const bool is_anothers =
        lane.activity().is_polled() &&
        lane.idleness().thread.load(std::memory_order_relaxed) != this_thread();
    if (is_anothers || !lane.try_lock()) return;
    if (lane.serve()) progress_.unpark();
    lane.unlock();
  });
}

Lane& DataPath::linger(Lane& lane, adapter::CqObject& cq) {
  constexpr std::uint32_t kRoundsPerLook = 32;
  if (cq.queue.size() != 1) return lane;
  if (!lane.ping_pong().should_linger()) {
    leave(lane);
    return lane;
  }

  const std::uint32_t writes = lane.shard().silent_writes();
  Instant deadline = kNever;
  for (std::uint32_t round = 1; lane.shard().silent_writes() == writes; ++round) {
    if (cq.queue.size() != 1 || lane.is_wanted()) return lane;
    lane.serve();
    if (lane.uses_network()) {
      lane.unlock();
      network_.receive();
      if (Lane& current = lock(cq); &current != &lane) return current;
    }
    if (round % kRoundsPerLook != 0) continue;
    if (deadline == kNever) deadline = now() + (lane.uses_network() ? kNetworkLinger : kRingLinger);
    if (now() > deadline) {
      lane.ping_pong().on_linger_end(false);
      leave(lane);
      return lane;
    }
  }
  lane.ping_pong().on_linger_end(true);
  return lane;
}

/// Hands the lane over to the progress thread.
void DataPath::leave(Lane& lane) {
  lane.activity().on_leaving();
  lane.request_doorbells();
  // What came before the request has rung no doorbell.
  if (lane.serve()) progress_.wake();
  if (lane.uses_network()) network_.request_doorbell();
  progress_.unpark();
}

void DataPath::arm(adapter::CqObject& cq, bool solicited_only, EventSpin* event_spin) {
  Lane& lane = lock(cq);
  cq.queue.arm(solicited_only);
  if (event_spin != nullptr) event_spin->lanes |= 1U << cq.shard;
  if (event_spin != nullptr && event_spin->credit > 0) {
    --event_spin->credit;
  } else {
    leave(lane);
  }
  lane.unlock();
}

void DataPath::keep(EventSpin& event_spin, const std::atomic<bool>& has_event) {
  guard_this_thread();
  bool has_paid = false;
  if (const std::unique_lock lock{event_spin.keeper, std::try_to_lock};
      lock && event_spin.backoff.should_try()) {
    has_paid = serve_until(event_spin.lanes, has_event);
    event_spin.backoff.on_outcome(has_paid);
  }
  event_spin.credit = has_paid ? kEventSpinCredit : 0;
  if (!has_paid) for_each_lane(lanes_, event_spin.lanes, [&](Lane& lane) { leave(lane); });
}

void DataPath::take_acknowledgements(transport::QueuePair& qp) {
  // Other QPs of the lane may have traffic without end.
  constexpr int kMostBatches = 32;
  for (int batch = 0; batch < kMostBatches; ++batch) {
    Lane& lane = lock(qp.number());
    bool may_have_more = lane.serve();
    const bool is_waiting = qp.state() == IBV_QPS_RTS && qp.pending_sends() != 0;
    lane.unlock();
    if (is_waiting && lane.uses_network()) may_have_more |= network_.catch_up();
    if (may_have_more) progress_.unpark();
    if (!may_have_more || !is_waiting) return;
  }
}

bool DataPath::serve_until(unsigned lanes, const std::atomic<bool>& has_event) {
  const Instant start = now();
  for (Instant time = start; !has_event && time - start < kLongestEventSpin; time = now()) {
    bool uses_network = false;
    bool gives_way = time - start > kIdleBeforeYield;
    for_each_lane(lanes_, lanes, [&](Lane& lane) {
      lane.activity().on_poll();
      lane.serve();
      uses_network |= lane.uses_network();
      gives_way |=
          lane.is_wanted() || (time - start > kIdleBeforeChores && lane.wake_idle_readers(time));
    });
    if (uses_network && !has_event) network_.receive();
    if (gives_way && !has_event) give_way();
  }
  progress_.unpark();
  return has_event;
}

}  // namespace softhca::runtime
