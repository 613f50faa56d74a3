// What a responder that holds packets beyond a gap says about them. It travels as the payload of a
// sequence NAK, and only to a requester that has asked for it with wire::kSelectiveRepair.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "core/base/bytes.hpp"

namespace softhca::transport {

/// Consecutive packets, counted from the first that is unacknowledged.
struct PsnRange {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  std::uint32_t size() const { return end - begin; }
};

/// The ranges that are held, in order. Whatever lies before or between them is missing.
class GapReport {
 public:
  static constexpr std::uint32_t kMostRanges = 32;

  /// Nothing if the payload is not a list of ranges in order.
  static std::optional<GapReport> parse(Bytes payload);

  /// Returns false if there is no room. `held` must not begin before reach().
  bool add(PsnRange held);

  std::span<const PsnRange> held() const { return {held_.data(), count_}; }
  std::uint32_t reach() const { return count_ == 0 ? 0 : held_[count_ - 1].end; }

  /// Each range is two big-endian 32-bit numbers.
  std::uint32_t size() const { return count_ * kRangeSize; }
  void write(std::uint8_t* payload) const;

 private:
  static constexpr std::uint32_t kRangeSize = 8;

  std::array<PsnRange, kMostRanges> held_{};
  std::uint32_t count_ = 0;
};

}  // namespace softhca::transport
