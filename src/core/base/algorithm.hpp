// The names of the congestion control algorithms. src/congestion has the algorithms.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/base/quantities.hpp"

namespace softhca {

/// Programs see these numbers through softhcadv.h. The first four are those of hns adapters.
enum class Algorithm : std::uint8_t {
  kDcqcn = 0,  ///< Data Center Quantized Congestion Notification.
  kLdcp = 1,   ///< Low Delay Control Protocol.
  kHc3 = 2,    ///< Huawei's, unpublished: it has a name here only to be refused by it.
  kDip = 3,    ///< DCQCN with one rate for each destination IP address.
  kSwift = 4,
  kNone = 5,
};

inline constexpr std::array kImplementedAlgorithms{
    Algorithm::kNone, Algorithm::kDcqcn, Algorithm::kLdcp, Algorithm::kDip, Algorithm::kSwift};

/// A set of algorithms has this bit for each.
constexpr std::uint32_t bit_of(Algorithm algorithm) {
  return 1U << static_cast<unsigned>(algorithm);
}

inline constexpr std::uint32_t kImplementedAlgorithmBits = [] {
  std::uint32_t bits = 0;
  for (const Algorithm algorithm : kImplementedAlgorithms) bits |= bit_of(algorithm);
  return bits;
}();

std::string_view name_of(Algorithm algorithm);
/// Accepts only the implemented ones, in any letter case.
Parsed<Algorithm> parse_algorithm(std::string_view name);

}  // namespace softhca
