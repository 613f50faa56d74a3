#pragma once

#include <condition_variable>
#include <vector>

#include "config/hostility.hpp"
#include "preload/common/objects.hpp"

namespace softhca::preload {

/// Those behaviours of --hostile that lie between the program and its queues. Each only chooses a
/// timing, or a value, that verbs leaves to the adapter.
class HostileAdapter {
 public:
  explicit HostileAdapter(const Settings& settings);

  /// Turns a region's rkey, which is the adapter's key, into its lkey, and back.
  std::uint32_t other_form_of(std::uint32_t key) const;

  // Call these with no shard locked.

  bool reads_late() const { return reads_late_; }
  /// What has been posted to `qp` stays unsent until the program waits for it, or a while passes.
  void hold_sends(QueuePair& qp);
  void release_sends();
  /// Lets a completion slip in between an empty poll and the arming.
  void before_arming(CompletionQueue& cq);
  /// The program has reason to think that its completions are there, so none may stay hidden.
  void flush_completions() { ++flush_count_; }

  // Call these with the queue's shard locked.

  /// How many of its completions a poll may find.
  std::uint32_t visible_in(CompletionQueue& cq);
  /// Fills the fields that the completion does not define with noise.
  void scramble(ibv_wc& wc);

 private:
  void release_when_due();
  void release_locked();

  bool has_distinct_keys_;
  bool reads_late_;
  bool completes_in_bursts_;
  bool races_arming_;
  bool scrambles_;
  Dice lateness_;
  Dice bursts_;
  Dice races_;
  Dice noise_;
  std::atomic<std::uint64_t> flush_count_ = 0;

  /// Taken before any shard's lock. It guards the rest.
  std::mutex mutex_;
  std::condition_variable has_held_;
  std::vector<QueuePair*> held_;
  Instant release_time_ = kNever;
};

}  // namespace softhca::preload
