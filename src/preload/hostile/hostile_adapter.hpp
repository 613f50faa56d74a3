#pragma once

#include <condition_variable>
#include <map>
#include <vector>

#include "preload/common/objects.hpp"
#include "preload/hostile/backward_placer.hpp"
#include "runtime/observe/run_journal.hpp"

namespace softhca::preload {

/// Those behaviours of --hostile that lie between the program and its queues. Each only chooses a
/// timing, or a value, that verbs leaves to the adapter. Each acts only where the chooser says so,
/// and apart from the others, so that a list of choices is all that was done to a program.
class HostileAdapter {
 public:
  /// `settings` must outlast it.
  explicit HostileAdapter(const Settings& settings);

  /// Turns a region's rkey, which is the adapter's key, into its lkey, and back.
  std::uint32_t other_form_of(std::uint32_t key) const;

  // Call these with no shard locked.

  void on_created(QueuePair& qp);
  /// What has been posted to `qp` stays unsent until the program waits for it, or `delay` passes.
  void hold_sends(QueuePair& qp, Duration delay);
  void release_sends();
  void on_empty_poll();
  /// May hold the thread up, so that the peer's next message comes before the receive is there.
  void before_receive(ibv_qp& qp);
  void before_receive(ibv_srq& srq);
  /// Lets a completion slip in between an empty poll and the arming.
  void before_arming(CompletionQueue& cq);
  /// May hold up a thread that has taken an event of `cq`, so that completions pile up.
  void after_event(CompletionQueue& cq);
  /// The program has reason to think that its completions are there, so none may stay hidden.
  void flush_completions() { ++flush_count_; }

  // Call these with the queue's shard locked.

  /// For each send request. Returns what to give hold_sends(), if it is to be held.
  std::optional<Duration> on_send(QueuePair& qp);
  static void on_receive(ibv_qp& qp) { ++behind(&qp).posting.receives; }
  static void on_receive(ibv_srq& srq) { ++behind(&srq).posting.receives; }
  /// How many of its completions a poll may find.
  std::uint32_t visible_in(CompletionQueue& cq);
  /// May fill the fields that the completion does not define with noise.
  void on_polled(CompletionQueue& cq, ibv_wc& wc);

 private:
  void release_when_due();
  void release_locked();
  void delay_receive(const ChoiceSubject& receive);
  std::uint32_t in_front_of_arm_race(CompletionQueue& cq);
  void choose_what_to_hide(CompletionQueue& cq);
  void choose_late_wakeup(CompletionQueue& cq);

  const Settings& settings_;
  const Chooser& chooser_;
  /// May be null.
  runtime::RunJournal::Process* journal_entry_;
  bool has_distinct_keys_;
  bool reads_late_;
  std::atomic<std::uint64_t> flush_count_ = 0;

  /// Taken before any shard's lock. It guards the rest.
  std::mutex mutex_;
  std::map<const runtime::DeviceShard*, BackwardPlacer> placers_;
  std::condition_variable has_held_;
  std::vector<QueuePair*> held_;
  Instant release_time_ = kNever;
  bool has_polled_in_vain_ = false;
};

}  // namespace softhca::preload
