#include "os/spin_lock.hpp"

#include <sched.h>

#include <ctime>

#include "os/raw_call.hpp"

namespace softhca {

void back_off(unsigned tries) {
  constexpr unsigned kYields = 20;
  constexpr timespec kNap{.tv_nsec = 50'000};
  if (tries < kYields) {
    sched_yield();
  } else {
    // Yielding does not help a holder of lower priority.
    raw_call(SYS_nanosleep, &kNap, nullptr);
  }
}

bool SpinLock::wait_and_lock() {
  constexpr unsigned kSpins = 200;
  ++waiters_;
  for (unsigned tries = 0; is_held() || !try_lock(); ++tries) {
    if (is_retired_) return false;
    if (tries < kSpins) {
      relax();
    } else {
      back_off(tries - kSpins);
    }
  }
  --waiters_;
  return true;
}

}  // namespace softhca
