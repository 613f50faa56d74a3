#include "sim/size_distribution.hpp"

#include <algorithm>

namespace softhca::sim {
namespace {

double size_at(const std::vector<SizeDistribution::Point>& table, double share) {
  const auto above = std::ranges::upper_bound(table, share, {}, &SizeDistribution::Point::share);
  if (above == table.begin()) return above->size;
  const auto below = above - 1;
  return std::lerp(below->size, above->size,
                   (share - below->share) / (above->share - below->share));
}

}  // namespace

std::uint64_t SizeDistribution::draw(Random& random) const {
  double size = 0;
  switch (kind) {
    case Kind::kTable: size = size_at(table, random.fraction()); break;
    case Kind::kExponential: size = random.exponential(mean); break;
    case Kind::kPareto:
      size = mean * (shape - 1) / shape / std::pow(1 - random.fraction(), 1 / shape);
      break;
  }
  return std::llround(std::clamp(size, 1.0, kLargest));
}

double SizeDistribution::expected() const {
  if (kind != Kind::kTable) return mean;
  double sum = 0;
  Point below{table.front().size, 0};
  for (const Point& point : table) {
    sum += (below.size + point.size) / 2 * (point.share - below.share);
    below = point;
  }
  return sum;
}

}  // namespace softhca::sim
