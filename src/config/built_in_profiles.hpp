#pragma once

#include <span>
#include <string_view>
#include <vector>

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
std::vector<std::string_view> built_in_profile_names();

}  // namespace softhca::adapter
