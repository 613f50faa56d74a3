#pragma once

#include <cstdint>

#include "os/clock.hpp"
#include "os/raw_call.hpp"

namespace softhca {

/// From the kernel's generator, or where that is forbidden from the clock.
inline std::uint64_t random_number() {
  std::uint64_t number = now().time_since_epoch().count();
  raw_call_through_signals(SYS_getrandom, &number, sizeof number, 0);
  return number;
}

}  // namespace softhca
