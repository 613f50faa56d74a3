#include "runtime/progress/data_path.hpp"

#include "os/clock.hpp"
#include "os/give_way.hpp"
#include "runtime/progress/waiter.hpp"

namespace softhca::runtime {
namespace {

using progress::this_thread;
using Action = progress::Idleness::Action;

constexpr Duration kRingLinger = 20us;
constexpr Duration kNetworkLinger = 100us;

}  // namespace

DeviceShard& DataPath::finish_poll(DeviceShard& shard, adapter::CqObject& cq) {
  const bool may_have_moved = shard.driver().may_have_moved();
  if (shard.finish_serving(true) || may_have_moved) {
    shard.deferred().remove(transport::DeferredWork::kParkedThread);
    progress_.unpark();
  }
  DeviceShard* current = &serve_network(shard, cq);
  if (cq.queue.empty() && idleness.on_empty_poll()) current = &do_idle_work(*current, cq);
  if (cq.queue.empty()) return *current;

  idleness.on_completion();
  if (current->awaits_answer()) current = &linger(*current, cq);
  current->review_deferred_work();
  return *current;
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
  shard.activity().on_idle_polls(this_thread());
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
    const bool is_anothers =
        shard.activity().is_polled() && !shard.activity().is_poller(this_thread());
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

void DataPath::leave(DeviceShard& shard) {
  shard.activity().on_leaving();
  shard.request_doorbells();
  // What came before the request has rung no doorbell.
  if (shard.serve()) progress_.wake();
  if (shard.uses_network()) udp_.request_doorbell();
  progress_.unpark();
}

void DataPath::arm(adapter::CqObject& cq, bool solicited_only) {
  DeviceShard& shard = lock(cq);
  cq.queue.arm(solicited_only);
  const bool will_wait_here = Waiter::attend(*this, shard);
  if (!will_wait_here) leave(shard);
  shard.unlock();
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

}  // namespace softhca::runtime
