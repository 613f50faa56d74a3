#pragma once

#include <sched.h>

#include <ctime>

#include "os/clock.hpp"
#include "os/raw_call.hpp"

namespace softhca {

/// Lets other threads have the core for a moment. For a thread that polls in vain.
///
/// Yielding is free on an idle machine and fair among pollers. But a thread that computes keeps
/// the core for milliseconds, while one that sleeps gets it back when it wakes. So where yields
/// turn out to be long, this naps instead.
inline void give_way() {
  constexpr Duration kLongYield = 700us;
  constexpr Duration kMemory = 10ms;
  constexpr Duration kSpellOfNaps = 100ms;
  constexpr timespec kNap{.tv_nsec = 10'000};
  static constinit thread_local Instant last_long_yield{};
  static constinit thread_local Instant naps_until{};

  const Instant start = now();
  if (start < naps_until) {
    raw_call(SYS_nanosleep, &kNap, nullptr);
    return;
  }
  sched_yield();
  const Instant end = now();
  if (end - start < kLongYield) return;
  // One long yield may be chance.
  if (start - last_long_yield < kMemory) naps_until = end + kSpellOfNaps;
  last_long_yield = end;
}

}  // namespace softhca
