#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "core/transport/counters.hpp"
#include "core/transport/deferred_work.hpp"
#include "core/transport/inspector.hpp"
#include "core/transport/placer.hpp"
#include "core/transport/queue_pair.hpp"
#include "core/wire/infiniband.hpp"

namespace softhca::transport {

/// A group of queue pairs that one thread at a time works on. It takes packets and the time, and
/// gives packets to links and completions to queues.
///
/// Whoever drives it calls deliver() for each packet of a batch and then send_acknowledgements();
/// resume_blocked() whenever a link may have room again; and advance() by its deadline().
class Shard {
 public:
  Shard(Environment& environment, KeyTable& keys, double timeout_scale = 1)
      : environment_{environment}, keys_{keys}, timeout_scale_{timeout_scale}, dma_{keys} {}

  /// Returns whether the cursor of the packet's ring is its acknowledgement.
  bool deliver(const Arrival& packet);
  /// The same in two steps. `opcode` is the packet's, which a caller may know as a constant.
  QueuePair* find(Qpn number) {
    if (number.value() != latest_number_) [[unlikely]]
      return search(number);
    if (latest_ == nullptr) __builtin_unreachable();
    return latest_;
  }
  bool deliver(QueuePair* qp, const Arrival& packet, wire::Opcode opcode);
  /// Whether `qp` is connected to `peer`, which has anything still to hear from it.
  bool owes_answer(Qpn qp, Qpn peer);

  /// Sends one acknowledgement for each queue pair that owes any.
  void send_acknowledgements() {
    while (!owing_.empty()) owing_.pop_front()->responder().transmit();
  }
  bool owes_acknowledgements() const { return !owing_.empty(); }

  void resume_blocked();
  bool is_blocked() const { return !blocked_.empty() || !unable_to_answer_.empty(); }

  DeferredWork& deferred() { return deferred_; }

  void advance(Instant now);
  Instant deadline() const { return overrun_.empty() ? timers_.deadline() : timers_.now(); }

  void attach(QueuePair& qp, const Gid& group);
  void detach(QueuePair& qp, const Gid& group);

  /// The XRC shared receive queues, by their numbers.
  std::unordered_map<std::uint32_t, XrcQueue*>& xrc_queues() { return xrc_queues_; }
  /// Hands a queue pair what its XrcForwarder has brought back.
  void deliver_xrc_outcome(Qpn qp, std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched);

  /// Ends a write-back that Environment::persist() has begun. Acknowledgements may then be due.
  void finish_write_back(const WriteBack& write_back, bool is_written) {
    deliver_xrc_outcome(write_back.qp, write_back.ticket, outcome_of_flush(write_back, is_written),
                        {});
  }

  void set_inspector(Inspector& inspector);
  Inspector* inspector() const { return inspector_; }

  void use_infiniband() {
    if (!infiniband_) infiniband_ = std::make_unique<wire::infiniband::Receiver>();
  }
  /// Null on RoCE.
  wire::infiniband::Receiver* infiniband() const { return infiniband_.get(); }
  void set_placer(Placer& placer) { placer_ = &placer; }
  Placer* placer() const { return placer_; }
  /// Has every queue pair ask the environment for its link again, and carry on over that.
  void relink();
  /// The same for those alone that have `link`.
  void replace_link(const Link& link);

  /// Call before working on `qp`. Among thousands it is out of the cache.
  void turn_to(QueuePair& qp) {
    if (&qp == latest_) [[likely]]
      return;
    qp.prefetch();
    latest_ = &qp;
    latest_number_ = qp.number().value();
  }

  DmaEngine& dma() { return dma_; }
  Counters& counters(PortNumber port = 1) { return counters_[port - 1]; }
  /// Through all ports.
  std::uint64_t packets_sent() const;
  // These give nothing if the shard has no such queue pair.
  const QpContext* context_of(Qpn qp);
  std::optional<PortNumber> port_of(Qpn qp);
  /// Counts the writes that have landed with no completion to tell the program.
  std::uint32_t silent_writes() const { return silent_writes_; }

  // The rest is for the parts of a queue pair.

  Environment& environment() const { return environment_; }
  KeyTable& keys() const { return keys_; }
  HoldPool& hold_pool() { return hold_pool_; }
  TimerQueue& timers() { return timers_; }
  Duration scale(Duration timeout) const;

  void add(QueuePair& qp);
  void remove(QueuePair& qp);
  void acknowledge_later(QueuePair& qp) {
    owing_.push_back(qp.hooks().acknowledgement);
    deferred_.add(DeferredWork::kQueued);
  }
  void wait_for_link(QueuePair& qp);
  void wait_to_answer(QueuePair& qp);
  /// Tickets are the shard's, so that a late outcome cannot reach a later QP of the same number.
  std::uint32_t next_ticket() { return ++tickets_; }
  void count_silent_write() { ++silent_writes_; }

  /// Never 0, and never the same twice.
  std::uint64_t next_route_id() { return ++route_ids_; }

  /// Commits `queue.next()`, with all its effects.
  void commit(CompletionQueue& queue, bool solicited);

 private:
  static constexpr std::uint32_t kNoNumber = ~0U;

  QueuePair* search(Qpn number) {
    QueuePair* guess = shortcut_for(number);
    if (guess == nullptr) return look_up(number);
    turn_to(*guess);
    return guess->number() == number ? guess : look_up(number);
  }
  /// Numbers are issued in runs. This keeps a run together, and scatters the runs.
  QueuePair*& shortcut_for(Qpn number) {
    constexpr std::uint32_t kScatter = 0x9e3779b1;
    return shortcuts_[(number.value() + (number.value() >> 8) * kScatter) & shortcut_mask_];
  }
  QueuePair* look_up(Qpn number);
  bool admit_and_deliver(const Arrival& packet);
  bool deliver_to_group(const Arrival& packet);

  Environment& environment_;
  KeyTable& keys_;
  DeferredWork deferred_;
  /// In front of `queue_pairs_`, where a search costs three cache misses once there are thousands.
  std::vector<QueuePair*> shortcuts_{nullptr};
  std::uint32_t shortcut_mask_ = 0;
  /// The latest that was found.
  std::uint32_t latest_number_ = kNoNumber;
  QueuePair* latest_ = nullptr;
  Inspector* inspector_ = nullptr;
  std::unique_ptr<wire::infiniband::Receiver> infiniband_;
  Placer* placer_ = nullptr;
  IntrusiveList<QueuePair> owing_;
  IntrusiveList<Link> blocked_;
  /// Responders that found a lossy link full. They use the same hook as in `owing_`.
  IntrusiveList<QueuePair> unable_to_answer_;
  std::uint32_t silent_writes_ = 0;
  std::uint32_t tickets_ = 0;
  std::uint64_t route_ids_ = 0;
  /// Queue pairs whose completion queue has overrun. They fail at the next advance(), because an
  /// overrun is found in the middle of their work.
  IntrusiveList<QueuePair> overrun_;
  TimerQueue timers_;
  double timeout_scale_;
  HoldPool hold_pool_;
  std::unordered_map<std::uint32_t, QueuePair*> queue_pairs_;
  std::map<Gid, std::vector<QueuePair*>> groups_;
  std::unordered_map<std::uint32_t, XrcQueue*> xrc_queues_;
  std::array<Counters, PortSet::kMost> counters_;
  DmaEngine dma_;
};

}  // namespace softhca::transport
