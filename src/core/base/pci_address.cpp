#include "core/base/pci_address.hpp"

#include <charconv>

#include <fmt/format.h>

namespace softhca {
namespace {

template <typename Field>
bool read_hexadecimal_field(std::string_view digits, Field& field) {
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), field, 16);
  return error == std::errc{} && end == digits.end();
}

}  // namespace

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  constexpr std::string_view kShortForm = "00:00.0";
  constexpr std::string_view kDomain = "0000:";
  PciAddress address;
  if (text.size() == kDomain.size() + kShortForm.size()) {
    if (text[4] != ':' || !read_hexadecimal_field(text.substr(0, 4), address.domain)) {
      return std::nullopt;
    }
    text.remove_prefix(kDomain.size());
  }
  const bool is_well_formed = text.size() == kShortForm.size() && text[2] == ':' &&
                              text[5] == '.' &&
                              read_hexadecimal_field(text.substr(0, 2), address.bus) &&
                              read_hexadecimal_field(text.substr(3, 2), address.device) &&
                              read_hexadecimal_field(text.substr(6), address.function);
  if (!is_well_formed || address.device > 0x1f || address.function > 7) return std::nullopt;
  return address;
}

std::string PciAddress::to_string() const {
  return fmt::format("{}:{:02x}.{}", bus_name(), device, function);
}

std::string PciAddress::bus_name() const { return fmt::format("{:04x}:{:02x}", domain, bus); }

}  // namespace softhca
