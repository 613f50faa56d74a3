#pragma once

#include <map>
#include <mutex>

#include "preload/check/checker.hpp"
#include "preload/common/objects.hpp"

namespace softhca::preload {

/// Finds a program that sleeps on a channel while completions wait that no event will announce.
class LostWakeups {
 public:
  void watch(CompletionQueue& cq);
  void forget(CompletionQueue& cq);
  void forget_queues_of(const ibv_context* context);

  /// Call now and then, with no shard locked.
  void look(check::Checker& checker, Instant now);

 private:
  /// A queue that has held completions since `since`, with no poll.
  struct Unpolled {
    std::uint64_t polls = 0;
    Instant since = kNever;
  };

  /// Taken before any shard's lock.
  std::mutex mutex_;
  std::map<CompletionQueue*, Unpolled> notifying_cqs_;
};

}  // namespace softhca::preload
