#include "runtime/progress/data_path.hpp"

#include "os/clock.hpp"
#include "os/give_way.hpp"

namespace softhca::runtime {
namespace {

using Action = progress::Idleness::Action;

constexpr Duration kRingLinger = 20us;
constexpr Duration kNetworkLinger = 100us;
constexpr Duration kLongestEventSpin = 50us;
constexpr int kEventSpinCredit = 4;

template <typename Visit>
void for_each_shard(const DeviceShards& all, unsigned chosen, Visit visit) {
  for (; chosen != 0; chosen &= chosen - 1) {
    DeviceShard& shard = all[std::countr_zero(chosen)];
    const std::scoped_lock lock{shard};
    visit(shard);
  }
}

const void* this_thread() { return &detail::thread_is_guarded; }

}  // namespace

DeviceShard& DataPath::keep_polling(DeviceShard& shard, adapter::CqObject& cq) {
  DeviceShard* current = &serve_network(shard, cq);
  const bool has_idle_work = cq.queue.empty() && idleness.on_empty_poll();
  if (has_idle_work) current = &do_idle_work(*current, cq);
  return cq.queue.empty() ? *current : on_completion(*current, cq);
}

inline DeviceShard& DataPath::serve_network(DeviceShard& shard, adapter::CqObject& cq) {
  if (!shard.uses_network() || !cq.queue.empty()) return shard;
  shard.unlock();
  if (udp_.receive()) progress_.unpark();
  return lock(cq);
}

/// What a poller does now and then while it keeps finding nothing.
[[gnu::noinline]] DeviceShard& DataPath::do_idle_work(DeviceShard& shard, adapter::CqObject& cq) {
  const Instant time = now();
  const Action action = idleness.action(time);
  if (shard.poller().load(std::memory_order_relaxed) != this_thread()) {
    shard.poller().store(this_thread(), std::memory_order_relaxed);
  }
  bool gives_way = shard.is_wanted() || action == Action::kGiveWay;
  if (action >= Action::kLookOut) {
    // Slow polls would otherwise wait long for an answer that is not coming.
    if (shard.serve()) progress_.unpark();
    shard.advance(time);
    gives_way |= shard.wake_idle_readers(time);
    gives_way &= cq.queue.empty();
  }
  shard.unlock();
  help_other_shards(shard);
  if (!gives_way) return lock(cq);
  // The thread that we wait for may need this core, or this lock.
  give_way();
  // Milliseconds may have passed. A program that now found the queue empty would hear of a
  // disconnection before the completions that preceded it.
  DeviceShard& current = lock(cq);
  current.activity().on_poll();
  if (current.serve()) progress_.unpark();
  return serve_network(current, cq);
}

/// One thread often runs both ends of a connection, and polls only the one that it waits for.
void DataPath::help_other_shards(const DeviceShard& own) {
  progress_.shards().for_each_used([&](DeviceShard& shard) {
    if (&shard == &own) return;
    const bool is_anothers = shard.activity().is_polled() &&
                             shard.poller().load(std::memory_order_relaxed) != this_thread();
    if (is_anothers || !shard.try_lock()) return;
    if (shard.serve()) progress_.unpark();
    shard.unlock();
  });
}

DeviceShard& DataPath::linger(DeviceShard& shard, adapter::CqObject& cq) {
  constexpr std::uint32_t kRoundsPerLook = 32;
  if (cq.queue.size() != 1) return shard;
  if (!shard.ping_pong().should_linger()) {
    leave(shard);
    return shard;
  }

  const std::uint32_t writes = shard.core().silent_writes();
  Instant deadline = kNever;
  for (std::uint32_t round = 1; shard.core().silent_writes() == writes; ++round) {
    if (cq.queue.size() != 1 || shard.is_wanted()) return shard;
    shard.serve();
    if (shard.uses_network()) {
      shard.unlock();
      udp_.receive();
      if (DeviceShard& current = lock(cq); &current != &shard) return current;
    }
    if (round % kRoundsPerLook != 0) continue;
    if (deadline == kNever)
      deadline = now() + (shard.uses_network() ? kNetworkLinger : kRingLinger);
    if (now() > deadline) {
      shard.ping_pong().on_linger_end(false);
      leave(shard);
      return shard;
    }
  }
  shard.ping_pong().on_linger_end(true);
  return shard;
}

/// Hands the shard over to the progress thread.
void DataPath::leave(DeviceShard& shard) {
  shard.activity().on_leaving();
  shard.request_doorbells();
  // What came before the request has rung no doorbell.
  if (shard.serve()) progress_.wake();
  if (shard.uses_network()) udp_.request_doorbell();
  progress_.unpark();
}

void DataPath::arm(adapter::CqObject& cq, bool solicited_only, EventSpin* event_spin) {
  DeviceShard& shard = lock(cq);
  cq.queue.arm(solicited_only);
  if (event_spin != nullptr) event_spin->shards |= 1U << cq.shard;
  if (event_spin != nullptr && event_spin->credit > 0) {
    --event_spin->credit;
  } else {
    leave(shard);
  }
  shard.unlock();
}

void DataPath::spin_for_event(EventSpin& event_spin, const std::atomic<bool>& has_event) {
  guard_this_thread();
  bool has_paid = false;
  if (const std::unique_lock lock{event_spin.keeper, std::try_to_lock};
      lock && event_spin.backoff.should_try()) {
    has_paid = serve_until(event_spin.shards, has_event);
    event_spin.backoff.on_outcome(has_paid);
  }
  event_spin.credit = has_paid ? kEventSpinCredit : 0;
  if (!has_paid)
    for_each_shard(shards_, event_spin.shards, [&](DeviceShard& shard) { leave(shard); });
}

void DataPath::take_acknowledgements(transport::QueuePair& qp) {
  // Other QPs of the shard may have traffic without end.
  constexpr int kMostBatches = 32;
  for (int batch = 0; batch < kMostBatches; ++batch) {
    DeviceShard& shard = lock(shards_[adapter::shard_of(qp.number())]);
    bool may_have_more = shard.serve();
    const bool is_waiting = qp.state() == IBV_QPS_RTS && qp.pending_sends() != 0;
    shard.unlock();
    if (is_waiting && shard.uses_network()) may_have_more |= udp_.catch_up();
    if (may_have_more) progress_.unpark();
    if (!may_have_more || !is_waiting) return;
  }
}

bool DataPath::serve_until(unsigned shards, const std::atomic<bool>& has_event) {
  const Instant start = now();
  for (Instant time = start; !has_event && time - start < kLongestEventSpin; time = now()) {
    bool uses_network = false;
    const Action action = progress::Idleness::action_after(time - start);
    bool gives_way = action == Action::kGiveWay;
    for_each_shard(shards_, shards, [&](DeviceShard& shard) {
      shard.activity().on_poll();
      shard.serve();
      uses_network |= shard.uses_network();
      gives_way |=
          shard.is_wanted() || (action >= Action::kLookOut && shard.wake_idle_readers(time));
    });
    if (uses_network && !has_event) udp_.receive();
    if (gives_way && !has_event) give_way();
  }
  progress_.unpark();
  return has_event;
}

}  // namespace softhca::runtime
