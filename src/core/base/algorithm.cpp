#include "core/base/algorithm.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca {

std::string_view name_of(Algorithm algorithm) {
  constexpr std::array<std::string_view, 6> kNames{"dcqcn", "ldcp", "hc3", "dip", "swift", "none"};
  return kNames[static_cast<std::size_t>(algorithm)];
}

Parsed<Algorithm> parse_algorithm(std::string_view name) {
  for (const Algorithm algorithm : kImplementedAlgorithms) {
    if (equal_ignoring_case(name, name_of(algorithm))) return algorithm;
  }
  std::array<std::string_view, kImplementedAlgorithms.size()> names;
  std::ranges::transform(kImplementedAlgorithms, names.begin(),
                         [](Algorithm algorithm) { return name_of(algorithm); });
  if (equal_ignoring_case(name, name_of(Algorithm::kHc3))) {
    return tl::unexpected{fmt::format(
        "HC3 is unpublished, so softhca cannot implement it; choose {}", list_alternatives(names))};
  }
  return tl::unexpected{not_among(name, names)};
}

}  // namespace softhca
