#pragma once

#include "core/device/objects.hpp"
#include "core/progress/idleness.hpp"
#include "core/transport/requester/ring_sending.hpp"
#include "os/fault_guard.hpp"
#include "runtime/progress/progress_thread.hpp"

namespace softhca::runtime {

/// Posting and polling, on the program's own threads. A poll that finds nothing does the
/// adapter's work itself, which is what makes a busy program fast.
class DataPath {
 public:
  DataPath(const DeviceShards& shards, UdpReceiver& udp, ProgressThread& progress)
      : shards_{shards}, udp_{udp}, progress_{progress} {}

  static DeviceShard& lock(DeviceShard& shard) {
    shard.lock();
    guard_this_thread();
    return shard;
  }

  DeviceShard& lock(const adapter::SharedQueueObject& queue) {
    for (;;) {
      DeviceShard& shard = lock(shards_[queue.shard.load(std::memory_order_relaxed)]);
      if (holds(shard, queue)) [[likely]]
        return shard;
      shard.unlock();
    }
  }
  /// A queue can move until a QP uses it, but not out of a shard that is locked.
  static bool holds(const DeviceShard& shard, const adapter::SharedQueueObject& queue) {
    return queue.shard.load(std::memory_order_relaxed) == shard.index();
  }
  DeviceShard& latest_shard_of(const adapter::SharedQueueObject& queue) const {
    return shards_[queue.shard];
  }

  /// Sends what has been posted to `qp`, whose shard is locked. If work is then deferred, the
  /// caller must end with DeviceShard::flush_and_unlock().
  static void transmit(DeviceShard& shard, transport::QueuePair& qp) {
    shard.activity().on_post();
    qp.requester().transmit_posted();
  }
  static void transmit_and_unlock(DeviceShard& shard, transport::QueuePair& qp) {
    transmit(shard, qp);
    shard.flush_and_unlock();
  }

  /// Gives `cq` its chance to fill, and returns its shard, locked.
  DeviceShard& poll(adapter::CqObject& cq) {
    DeviceShard& shard = lock(cq);
    begin_poll(shard, cq);
    return finish_poll(shard, cq);
  }

  // The steps of that, with the shard locked: begin_poll(), and then one of the other two.
  static void begin_poll(DeviceShard& shard, const adapter::CqObject& cq) {
    if (!cq.queue.empty()) return;
    shard.activity().on_poll();
    shard.driver().take_arrivals(true);
  }
  /// For a poll that has taken a completion, from a shard with no deferred work.
  static void end_poll(DeviceShard& shard) {
    shard.driver().end_batch();
    idleness.on_completion();
  }
  /// It may let go of the shard, and returns the one that `cq` is in afterwards, locked.
  DeviceShard& finish_poll(DeviceShard& shard, adapter::CqObject& cq);

  /// The program will sleep until `cq` has a new completion.
  void arm(adapter::CqObject& cq, bool solicited_only);
  /// Hands a shard, which is locked, over to the progress thread.
  void leave(DeviceShard& shard);

  /// Delivers those that have reached this host for `qp`, and lie unread. An adapter would have
  /// done so long before its program could learn, in some other way, that they were sent.
  void take_acknowledgements(transport::QueuePair& qp);

  UdpReceiver& udp() const { return udp_; }
  ProgressThread& progress() const { return progress_; }

 private:
  // Each of these may let go of the shard, and returns the one that `cq` is in afterwards.

  DeviceShard& serve_network(DeviceShard& shard, adapter::CqObject& cq);
  DeviceShard& do_idle_work(DeviceShard& shard, adapter::CqObject& cq);
  DeviceShard& linger(DeviceShard& shard, adapter::CqObject& cq);

  void help_other_shards(const DeviceShard& own);

  [[gnu::tls_model(
      "initial-exec")]] static inline constinit thread_local progress::Idleness idleness;

  const DeviceShards& shards_;
  UdpReceiver& udp_;
  ProgressThread& progress_;
};

}  // namespace softhca::runtime
