#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace softhca {

struct PciAddress {
  std::uint16_t domain = 0;
  std::uint8_t bus = 0;
  std::uint8_t device = 0;
  std::uint8_t function = 0;

  /// "0000:3b:00.1", or without the domain as lspci prints it.
  static std::optional<PciAddress> parse(std::string_view text);

  std::string to_string() const;
  /// "0000:3b"
  std::string bus_name() const;

  friend bool operator==(const PciAddress&, const PciAddress&) = default;
};

}  // namespace softhca
