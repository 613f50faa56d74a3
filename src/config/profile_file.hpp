// Profiles as TOML text. docs/firmware.md is the reference.
#pragma once

#include "core/device/profile.hpp"

namespace softhca::adapter {

std::vector<std::string_view> offered_algorithms(const Profile& profile);

/// An error begins with `source` and the line, and names the key and what it allows.
Parsed<Profile> parse_profile(std::string_view text, std::string_view source);

struct ProfileValue {
  std::string_view section;
  std::string_view key;
  /// In the syntax of TOML.
  std::string literal;
};

/// The keys of one [[device]] that have a value.
std::vector<ProfileValue> list_device_values(const DeviceProfile& device);

/// Every key but those of the devices, section by section.
std::vector<ProfileValue> list_profile_values(const Profile& profile);

/// A file that gives every key, and that parse_profile() turns back into `profile`.
std::string format_profile(const Profile& profile);

}  // namespace softhca::adapter
