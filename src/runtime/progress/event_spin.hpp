#pragma once

#include <atomic>

#include "core/base/backoff.hpp"
#include "os/spin_lock.hpp"

namespace softhca::runtime {

/// What the data path keeps for a completion channel. A thread that is about to sleep in
/// ibv_get_cq_event first serves the channel's shards for a moment. If the event comes by then,
/// neither it nor the progress thread has to be woken.
struct EventSpin {
  /// A bit for each shard in which one of the channel's queues has been armed.
  std::atomic<unsigned> shards = 0;
  /// After a wait has ended that way, so many armings need not hand the shard to the progress
  /// thread. A program that does its waiting elsewhere soon runs out.
  std::atomic<int> credit = 0;

  SpinLock keeper;
  Backoff backoff;
};

}  // namespace softhca::runtime
