#include "core/memory/crc_copy.hpp"

#include <array>

#include <isa-l/crc.h>

#include "core/memory/guarded_copy.hpp"
#include "core/memory/x86_features.hpp"

namespace softhca {
namespace {

#if defined(__x86_64__)

/// Multiplying the two halves of 128 bits by these moves them `bytes` further on in a message, and
/// leaves its CRC as it was.
struct FoldFactors {
  explicit consteval FoldFactors(unsigned bytes)
      : earlier{power_of_x(8 * bytes + 32)}, later{power_of_x(8 * bytes - 32)} {}

  /// Modulo the CRC's polynomial, bit-reflected, and shifted as a reflected product needs.
  static consteval std::uint64_t power_of_x(unsigned exponent) {
    constexpr std::uint32_t kPolynomial = 0xedb88320;
    std::uint32_t power = 0x80000000;
    for (; exponent != 0; --exponent) power = power >> 1 ^ (kPolynomial & -(power & 1));
    return std::uint64_t{power} << 1;
  }

  std::uint64_t earlier;
  std::uint64_t later;
};

/// `size` is a positive multiple of four vectors, and `factors` are those for four and for one. It
/// leaves one vector at `rest` which, from a CRC register of 0, gives what the whole would give
/// from `crc_register`.
using CopyAndFold = bool(void* to, const void* from, std::size_t size, std::uint32_t crc_register,
                         const FoldFactors* factors, std::uint8_t* rest);
extern "C" CopyAndFold softhca_guarded_fold_128;
extern "C" CopyAndFold softhca_guarded_fold_256;

/// Takes from the front of `into` what it has done.
template <unsigned kVector>
bool copy_whole_blocks(CopyAndFold& fold, MutableBytes& into, const std::uint8_t* from,
                       std::uint32_t& crc) {
  constexpr unsigned kBlock = 4 * kVector;
  static constexpr std::array kFactors{FoldFactors{kBlock}, FoldFactors{kVector}};
  const std::size_t size = into.size() - into.size() % kBlock;
  if (size == 0) return true;
  std::array<std::uint8_t, kVector> rest;
  if (!fold(into.data(), from, size, ~crc, kFactors.data(), rest.data())) return false;
  crc = crc32_gzip_refl(~0U, rest.data(), rest.size());
  into = into.subspan(size);
  return true;
}

bool copy_in_one_pass(CrcMethod method, MutableBytes& into, const std::uint8_t* from,
                      std::uint32_t& crc) {
  if (method == CrcMethod::kOnePassOf256Bits)
    return copy_whole_blocks<32>(softhca_guarded_fold_256, into, from, crc);
  return copy_whole_blocks<16>(softhca_guarded_fold_128, into, from, crc);
}

#endif

}  // namespace

CrcMethod best_crc_method() {
#if defined(__x86_64__)
  if (x86::has_wide_carryless_multiply()) return CrcMethod::kOnePassOf256Bits;
  if (x86::has_carryless_multiply()) return CrcMethod::kOnePassOf128Bits;
#endif
  return CrcMethod::kTwoPasses;
}

bool guarded_copy_with_crc(MutableBytes into, const std::uint8_t* from, std::uint32_t& crc) {
  if (crc_method == CrcMethod::kUndecided) crc_method = best_crc_method();
  std::uint32_t sum = crc;
  MutableBytes rest = into;
#if defined(__x86_64__)
  if (crc_method != CrcMethod::kTwoPasses && !copy_in_one_pass(crc_method, rest, from, sum))
    return false;
#endif
  if (!rest.empty()) {
    if (!guarded_copy(rest.data(), from + (into.size() - rest.size()), rest.size())) return false;
    sum = crc32_gzip_refl(sum, rest.data(), rest.size());
  }
  crc = sum;
  return true;
}

}  // namespace softhca
