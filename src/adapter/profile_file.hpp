// Profiles as text: the built-in ones and users' TOML files. docs/firmware.md is the reference.
#pragma once

#include <span>

#include "adapter/profile.hpp"

namespace softhca::adapter {

struct BuiltInProfile {
  std::string_view name;
  std::string_view summary;
  /// How it differs from the default, as a file would say it.
  std::string_view text;
};

std::span<const BuiltInProfile> built_in_profiles();
/// In any letter case. Null if there is none.
const BuiltInProfile* find_built_in_profile(std::string_view name);

std::vector<std::string_view> offered_algorithms(const Profile& profile);

/// An error begins with `source` and the line, and names the key and what it allows.
Parsed<Profile> parse_profile(std::string_view text, std::string_view source);

/// A file that gives every key, and that parse_profile() turns back into `profile`.
std::string format_profile(const Profile& profile);

}  // namespace softhca::adapter
