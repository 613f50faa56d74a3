// The ways in which --hostile makes the adapter awkward. docs/checking.md describes each.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <string_view>

#include "core/base/mix.hpp"
#include "core/base/time.hpp"

namespace softhca {

enum class Hostility : std::uint8_t {
  kLateRead,
  kBursts,
  kArmRace,
  kExactDepth,
  kScramble,
  kOutOfOrder,
  kEarlyData,
  kDistinctKeys,
};

inline constexpr std::array<std::string_view, 8> kHostilityNames{
    "late-read", "bursts",       "arm-race",   "exact-depth",
    "scramble",  "out-of-order", "early-data", "distinct-keys"};

using Hostilities = std::bitset<kHostilityNames.size()>;

/// One behaviour's choices. The seed fixes their sequence, whichever threads ask for them.
class Dice {
 public:
  Dice(std::uint64_t seed, Hostility behaviour)
      : next_{mix(mix(seed) + static_cast<std::uint64_t>(behaviour))} {}

  std::uint64_t roll() { return mix(next_.fetch_add(1, std::memory_order_relaxed)); }
  bool one_in(std::uint64_t count) { return roll() % count == 0; }
  /// `shortest`, doubled from 0 to `most_doublings` times.
  Duration time(Duration shortest, unsigned most_doublings) {
    return shortest * (1 << roll() % (most_doublings + 1));
  }

 private:
  std::atomic<std::uint64_t> next_;
};

}  // namespace softhca
