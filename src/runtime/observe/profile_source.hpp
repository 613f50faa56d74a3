#pragma once

#include "config/settings.hpp"
#include "core/device/profile.hpp"

namespace softhca::runtime {

/// The built-in profile of that name, or else the file. Empty stands for the default.
Parsed<adapter::Profile> load_profile(const std::string& name_or_path);

/// The profile that `settings` name, with their choice of congestion control. Also checks their
/// fault rules, which the table of options cannot. An error names the option.
Parsed<adapter::Profile> profile_for(const Settings& settings);

}  // namespace softhca::runtime
