// Answers file operations on the devices' paths. Each function takes a path that is ours, sets
// errno on failure as the C library would, and keeps it otherwise.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "preload/sysfs/device_path.hpp"

namespace softhca::preload {

bool device_file_exists(const DevicePath& path) noexcept;

/// Gives a real file that stands for `path` in everything but opening.
bool locate_device_file(const DevicePath& path, PathBuffer& real) noexcept;

/// A directory or a link.
struct AddedEntry {
  std::string name;
  bool is_link;
};

/// What a listing of one of the host's own directories lacks.
std::vector<AddedEntry> entries_added_to(std::string_view real_path) noexcept;

/// As open(). Every way of opening one of our paths ends here.
int open_device_file(const DevicePath& path, int flags) noexcept;

/// Returns `call(real_path)`, or else the C library's sign of failure: null or -1.
template <typename Call>
auto with_real_path(const DevicePath& path, Call call) {
  if (!path.is_ours()) return call(path.c_str());
  PathBuffer real;
  if (locate_device_file(path, real)) return call(real.data());
  using Result = decltype(call(path.c_str()));
  if constexpr (std::is_pointer_v<Result>) {
    return Result{nullptr};
  } else {
    return Result{-1};
  }
}

}  // namespace softhca::preload
