#pragma once

#include "core/device/objects.hpp"
#include "core/progress/idleness.hpp"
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
    guard_this_thread();
    shard.lock();
    return shard;
  }

  DeviceShard& lock(const adapter::SharedQueueObject& queue) {
    const adapter::ShardIndex index = queue.shard.load(std::memory_order_relaxed);
    DeviceShard& shard = lock(shards_[index]);
    if (queue.shard.load(std::memory_order_relaxed) == index) [[likely]]
      return shard;
    return follow(queue, shard);
  }

  /// Sends what has been posted to `qp`, and unlocks its shard. `ends_with_write` says whether the
  /// last request was a signalled write with no immediate data.
  void transmit_and_unlock(DeviceShard& shard, transport::QueuePair& qp, bool ends_with_write) {
    qp.transmit();
    if (!qp.context().is_on_ring) shard.flush();
    shard.activity().on_post();
    if (ends_with_write) shard.ping_pong().on_write_posted(shard.core().silent_writes());
    shard.unlock_with_no_failure_seen();
    progress_.unpark();
  }

  /// Gives `cq` its chance to fill, and returns its shard, locked.
  DeviceShard& poll(adapter::CqObject& cq) {
    DeviceShard& shard = lock(cq);
    if (cq.queue.empty()) {
      serve(shard);
      if (cq.queue.empty()) return keep_polling(shard, cq);
    }
    return on_completion(shard, cq);
  }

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
  void serve(DeviceShard& shard) {
    shard.activity().on_poll();
    if (shard.serve(true)) progress_.unpark();
  }

  /// For a queue that has left `shard`, which is locked.
  [[gnu::cold]] DeviceShard& follow(const adapter::SharedQueueObject& queue, DeviceShard& shard);

  // Each of these may let go of the shard, and returns the one that `cq` is in afterwards.

  DeviceShard& on_completion(DeviceShard& shard, adapter::CqObject& cq) {
    idleness.on_completion();
    if (shard.ping_pong().awaits_answer(shard.core().silent_writes())) [[unlikely]]
      return linger(shard, cq);
    return shard;
  }
  DeviceShard& keep_polling(DeviceShard& shard, adapter::CqObject& cq);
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
