// Little-endian fields at any alignment, which is how RTRS and RNBD lay out their messages.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace softhca::rtrs {

using Bytes = std::span<const std::uint8_t>;
using MutableBytes = std::span<std::uint8_t>;

template <std::unsigned_integral T>
T get(Bytes bytes, std::size_t offset) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < sizeof(T); ++i) value |= std::uint64_t{bytes[offset + i]} << 8 * i;
  return static_cast<T>(value);
}

template <std::unsigned_integral T>
void put(MutableBytes bytes, std::size_t offset, std::type_identity_t<T> value) {
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    bytes[offset + i] = static_cast<std::uint8_t>(value >> 8 * i);
  }
}

/// The text in `field`, or nothing if no NUL ends it.
inline std::optional<std::string> get_text(Bytes field) {
  const auto end = std::ranges::find(field, 0);
  if (end == field.end()) return std::nullopt;
  return std::string{field.begin(), end};
}

/// `field` is zeroed already, and keeps at least its last NUL.
inline void put_text(MutableBytes field, std::string_view text) {
  std::ranges::copy(text.substr(0, field.size() - 1), field.begin());
}

}  // namespace softhca::rtrs
