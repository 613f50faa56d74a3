// The [[device]] tables of a profile.
#pragma once

#include "config/table_reader.hpp"
#include "core/device/profile.hpp"

namespace softhca::adapter {

/// Replaces the profile's devices with those of the file, if it has any. Each begins with the link
/// layer and the rate of the first device that it replaces.
void read_devices(const TableReader& file, Profile& profile);

/// For what will be the name of a file in sysfs, or the contents of one.
template <std::size_t kLongest>
Parsed<std::string> parse_name(std::string_view text) {
  if (is_plain_name(text, kLongest) && text.front() != '.') return std::string{text};
  return is_not(text, fmt::format("a name of 1 to {} letters, digits, '_', '-' or '.'", kLongest));
}

}  // namespace softhca::adapter
