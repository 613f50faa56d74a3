// Which of the program's libraries are there, for the few that need treatment of their own.
#pragma once

#include <string_view>

namespace softhca::preload {

// A library is known by the start of its file's name, since Python wheels add a hash to it.
inline constexpr std::string_view kLibrdmacm = "librdmacm";
inline constexpr std::string_view kLibfabric = "libfabric";

/// Null if the library is not loaded.
const char* path_of_library(std::string_view library);
bool is_in_library(const void* code, std::string_view library);

}  // namespace softhca::preload
