#pragma once

#include <cmath>
#include <cstdint>
#include <random>

#include "core/base/time.hpp"

namespace softhca::sim {

/// The standard fixes the output of its engines but not that of its distributions, so these are
/// spelt out: a seed means the same with every library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_{seed} {}

  std::uint64_t bits() { return engine_(); }
  std::uint64_t below(std::uint64_t bound) { return bits() % bound; }
  /// From 0 up to, but not including, 1.
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  bool chance(double probability) { return probability > 0 && fraction() < probability; }
  double exponential(double mean) { return -mean * std::log(1 - fraction()); }
  Duration up_to(Duration longest) { return Duration(below(longest.count() + 1)); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace softhca::sim
