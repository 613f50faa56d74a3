// Which of the program's libraries are there, and where.
#pragma once

#include <functional>
#include <string_view>

#include "os/page_range.hpp"

namespace softhca::preload {

struct LoadedSegment {
  const char* path = nullptr;
  std::uintptr_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;

  PageRange pages() const { return PageRange::around(address, size); }
};

/// Those of the program and of all its libraries. `action` runs under the loader's lock.
void for_each_segment(std::function<void(const LoadedSegment&)> action);

// A library is known by the start of its file's name, since Python wheels add a hash to it.
inline constexpr std::string_view kLibrdmacm = "librdmacm";
inline constexpr std::string_view kLibfabric = "libfabric";

bool is_file_of(std::string_view path, std::string_view library);
/// Null if the library is not loaded.
const char* path_of_library(std::string_view library);
bool is_in_library(const void* code, std::string_view library);

/// dlopen() as it is without us: a name of libibverbs gives the stock library.
void* real_dlopen(const char* name, int flags);

}  // namespace softhca::preload
