#pragma once

#include <bit>
#include <cstdint>

namespace softhca {

/// A port of a device. They count from 1, as in verbs.
using PortNumber = std::uint8_t;

/// Some of the ports of one device.
class PortSet {
 public:
  static constexpr PortNumber kMost = 8;

  constexpr PortSet() = default;
  static constexpr PortSet all() { return PortSet{0xff}; }
  static constexpr PortSet of(PortNumber port) { return PortSet{1U << (port - 1)}; }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool contains(PortNumber port) const { return (bits_ & of(port).bits_) != 0; }
  /// Of a set that is not empty.
  constexpr PortNumber first() const { return std::countr_zero(bits_) + 1; }

  constexpr PortSet operator|(PortSet other) const {
    return PortSet{unsigned{bits_} | other.bits_};
  }
  constexpr PortSet& operator|=(PortSet other) { return *this = *this | other; }
  constexpr bool operator==(const PortSet&) const = default;

 private:
  constexpr explicit PortSet(unsigned bits) : bits_{static_cast<std::uint8_t>(bits)} {}

  std::uint8_t bits_ = 0;
};

}  // namespace softhca
