#pragma once

#include <string>
#include <string_view>

namespace softhca::cli {

/// The value for LD_PRELOAD: `existing`, with the library that was installed beside this launcher
/// in the place of any other copy, or else in front. Throws a Failure if the library is missing.
std::string preload_list(std::string_view existing);

}  // namespace softhca::cli
