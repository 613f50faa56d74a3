#pragma once

#include <atomic>

#include "core/base/bytes.hpp"

namespace softhca {

/// Copies as guarded_copy() does, but with no order among the stores, and continues the CRC-32
/// `crc` (that of Ethernet and zlib) over what it has stored. A fault leaves `crc` as it was.
[[nodiscard]] bool guarded_copy_with_crc(MutableBytes into, const std::uint8_t* from,
                                         std::uint32_t& crc);

/// How that is done. The processor is asked on the first call; tests try each.
enum class CrcMethod : std::uint8_t {
  kUndecided,
  kTwoPasses,
  kOnePassOf128Bits,  ///< x86-64 with AVX2 and PCLMULQDQ.
  kOnePassOf256Bits,  ///< x86-64 with AVX2 and VPCLMULQDQ.
};
inline constinit std::atomic<CrcMethod> crc_method = CrcMethod::kUndecided;
CrcMethod best_crc_method();

}  // namespace softhca
