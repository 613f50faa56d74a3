#pragma once

#include "core/base/clock.hpp"

namespace softhca {

inline Instant now() { return std::chrono::steady_clock::now(); }

class SteadyClock final : public Clock {
 public:
  Instant now() const override { return softhca::now(); }
};
inline constexpr SteadyClock kSteadyClock;

}  // namespace softhca
