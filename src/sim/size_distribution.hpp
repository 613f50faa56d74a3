#pragma once

#include <cstdint>
#include <vector>

#include "sim/network/random.hpp"

namespace softhca::sim {

/// How the sizes of flows are drawn, in bytes.
struct SizeDistribution {
  static constexpr double kLargest = 1e15;

  enum class Kind { kTable, kExponential, kPareto };
  struct Point {
    double size;
    /// The share of flows that are no larger.
    double share;
  };

  static SizeDistribution uniform(double least, double greatest) {
    return {.table = {{least, 0}, {greatest, 1}}};
  }

  /// At least 1.
  std::uint64_t draw(Random& random) const;
  double expected() const;

  Kind kind = Kind::kTable;
  /// Rises to a share of 1. Sizes are spread evenly between its points.
  std::vector<Point> table;
  double mean = 0;
  /// Of a Pareto distribution: above 1, and the closer to it the heavier the tail.
  double shape = 0;
};

}  // namespace softhca::sim
