#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace softhca::cli {

/// The value for LD_PRELOAD: `existing`, with the library that was installed beside this launcher
/// in the place of any other copy, or else in front. Throws a Failure if the library is missing.
/// With `checks`, the hooks that --check needs on the release of memory come in front of all.
std::string preload_list(std::string_view existing, bool checks);

/// `existing` without any copy of that library.
std::string preload_list_without_device(std::string_view existing);

/// A path with no space or colon to a file of rules for another tool, if it has been installed.
std::optional<std::string> suppressions_file(std::string_view name);

/// The path of a file that was installed with this launcher. `name` starts at the directory of
/// libraries. Throws a Failure if the file is missing.
std::string installed_file(std::string_view name);

}  // namespace softhca::cli
