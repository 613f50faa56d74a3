// The keys of a profile that hold one value each, apart from the syntax of the file.
#pragma once

#include <vector>

#include "core/device/profile.hpp"

namespace softhca::adapter {

struct ProfileValue {
  std::string_view section;
  std::string_view key;
  std::string text;
  bool is_string = false;
};

/// Every key with its value, section by section.
std::vector<ProfileValue> list_profile_values(const Profile& profile);

/// An error says what the key allows, or which keys the section has.
Parsed<void> set_profile_value(Profile& profile, std::string_view section, std::string_view key,
                               std::string_view text);

/// For what will be the name of a file in sysfs, or the contents of one.
Parsed<std::string> parse_profile_name(std::string_view text, std::size_t longest);

}  // namespace softhca::adapter
