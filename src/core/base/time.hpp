#pragma once

#include <chrono>
#include <cstdint>

namespace softhca {

using Duration = std::chrono::nanoseconds;

/// A point on a monotonic time line. The core never reads a clock: it is handed these.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Instant kNever = Instant::max();

using namespace std::chrono_literals;

/// InfiniBand's five-bit encoding of a timeout: 4.096 us times two to the power of `code`.
constexpr Duration decode_timeout(unsigned code) { return Duration{std::int64_t{4096} << code}; }

}  // namespace softhca
