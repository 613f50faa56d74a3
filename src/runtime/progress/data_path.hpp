#pragma once

#include "core/device/objects.hpp"
#include "os/fault_guard.hpp"
#include "runtime/progress/event_spin.hpp"
#include "runtime/progress/progress_thread.hpp"

namespace softhca::runtime {

/// Posting and polling, on the program's own threads. A poll that finds nothing does the
/// adapter's work itself, which is what makes a busy program fast.
class DataPath {
 public:
  DataPath(Lanes& lanes, Network& network, ProgressThread& progress)
      : lanes_{lanes}, network_{network}, progress_{progress} {}

  Lane& lock(Qpn qp) {
    guard_this_thread();
    Lane& lane = lanes_[adapter::shard_of(qp)];
    lane.lock();
    return lane;
  }

  Lane& lock(const adapter::SharedQueueObject& queue) {
    guard_this_thread();
    for (;;) {
      const adapter::ShardIndex index = queue.shard.load(std::memory_order_relaxed);
      Lane& lane = lanes_[index];
      lane.lock();
      if (queue.shard.load(std::memory_order_relaxed) == index) [[likely]]
        return lane;
      lane.unlock();
    }
  }

  /// Sends what has been posted to `qp`, and unlocks its lane. `ends_with_write` says whether the
  /// last request was a signalled write with no immediate data.
  void transmit_and_unlock(Lane& lane, transport::QueuePair& qp, bool ends_with_write) {
    qp.transmit();
    lane.flush();
    lane.activity().on_post();
    if (ends_with_write) lane.ping_pong().on_write_posted(lane.shard().silent_writes());
    lane.unlock();
    progress_.unpark();
  }

  /// Gives `cq` its chance to fill, and returns its lane, locked.
  Lane& poll(adapter::CqObject& cq) {
    Lane* lane = &lock(cq);
    if (cq.queue.empty()) {
      lane = &serve(*lane, cq);
      if (cq.queue.empty() && ++lane->idleness().empty_polls % kPollsPerChore == 0) {
        lane = &do_chores(*lane, cq);
      }
      if (cq.queue.empty()) return *lane;
    }
    lane->idleness().empty_polls = 0;
    if (lane->ping_pong().awaits_answer(lane->shard().silent_writes())) return linger(*lane, cq);
    return *lane;
  }

  /// The program will sleep until `cq` has a new completion.
  /// `event_spin` is that of its channel, if it has one.
  void arm(adapter::CqObject& cq, bool solicited_only, EventSpin* event_spin = nullptr);

  /// Returns once `has_event` is true, or the progress thread has taken over.
  void keep(EventSpin& event_spin, const std::atomic<bool>& has_event);

  /// Delivers those that have reached this host for `qp`, and lie unread. An adapter would have
  /// done so long before its program could learn, in some other way, that they were sent.
  void take_acknowledgements(transport::QueuePair& qp);

 private:
  static constexpr std::uint32_t kPollsPerChore = 32;

  // Each of these may let go of the lane, and returns the one that `cq` is in afterwards.
  Lane& serve(Lane& lane, adapter::CqObject& cq) {
    lane.activity().on_poll();
    if (lane.serve()) progress_.unpark();
    return lane.uses_network() && cq.queue.empty() ? serve_network(lane, cq) : lane;
  }
  Lane& serve_network(Lane& lane, adapter::CqObject& cq);
  Lane& do_chores(Lane& lane, adapter::CqObject& cq);
  Lane& linger(Lane& lane, adapter::CqObject& cq);

  void help_other_lanes(const Lane& own);
  void leave(Lane& lane);
  bool serve_until(unsigned lanes, const std::atomic<bool>& has_event);

  Lanes& lanes_;
  Network& network_;
  ProgressThread& progress_;
};

}  // namespace softhca::runtime
