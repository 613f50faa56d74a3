// The transport's numbers, each with a type of its own so that they cannot be mixed up.
#pragma once

#include <compare>
#include <cstdint>

namespace softhca {

inline constexpr std::uint32_t kMask24 = 0xffffff;

/// Packet sequence number. It wraps at 24 bits, so it has no `<`.
class Psn {
 public:
  constexpr Psn() = default;
  constexpr explicit Psn(std::uint32_t value) : value_{value & kMask24} {}

  constexpr std::uint32_t value() const { return value_; }

  constexpr Psn operator+(std::uint32_t packets) const { return Psn{value_ + packets}; }
  constexpr Psn operator-(std::uint32_t packets) const { return Psn{value_ - packets}; }
  constexpr Psn& operator+=(std::uint32_t packets) { return *this = *this + packets; }
  constexpr bool operator==(const Psn&) const = default;

  /// The packets from `earlier` forwards to this one.
  constexpr std::uint32_t since(Psn earlier) const { return (value_ - earlier.value_) & kMask24; }

  /// Whether this lies in the half of the number space that precedes `other`.
  constexpr bool is_before(Psn other) const { return since(other) > kMask24 / 2; }

 private:
  std::uint32_t value_ = 0;
};

/// Queue pair number.
class Qpn {
 public:
  constexpr Qpn() = default;
  constexpr explicit Qpn(std::uint32_t value) : value_{value & kMask24} {}

  constexpr std::uint32_t value() const { return value_; }
  constexpr auto operator<=>(const Qpn&) const = default;

 private:
  std::uint32_t value_ = 0;
};

inline constexpr Qpn kManagementQpn{1};
inline constexpr Qpn kMulticastQpn{kMask24};

/// A memory key, local or remote: a 24-bit index above an 8-bit tag.
class Key {
 public:
  constexpr Key() = default;
  constexpr explicit Key(std::uint32_t value) : value_{value} {}
  constexpr Key(std::uint32_t index, std::uint8_t tag) : value_{index << 8 | tag} {}

  constexpr std::uint32_t value() const { return value_; }
  constexpr std::uint32_t index() const { return value_ >> 8; }
  constexpr std::uint8_t tag() const { return static_cast<std::uint8_t>(value_); }
  constexpr bool operator==(const Key&) const = default;

 private:
  std::uint32_t value_ = 0;
};

}  // namespace softhca
