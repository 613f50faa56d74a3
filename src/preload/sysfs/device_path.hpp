// Recognises the paths that belong to the devices. Every file operation of the program passes here,
// perhaps in a signal handler or inside malloc. So a path is first judged by its words, and only
// one that may be ours costs an allocation or a lock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace softhca::preload {

/// Ample for our paths, and small enough for a signal stack.
using PathBuffer = std::array<char, 512>;

/// What an operation does if the last name of its path is a symbolic link.
enum class LastLink : std::uint8_t { kFollow, kKeep };

class DevicePath {
 public:
  /// `directory` and `path` are as for openat(). Keeps errno.
  DevicePath(int directory, const char* path, LastLink last = LastLink::kFollow) noexcept;
  DevicePath(const DevicePath&) = delete;
  DevicePath& operator=(const DevicePath&) = delete;

  bool is_ours() const { return is_ours_; }

  /// If it is ours, the absolute path without links, dots or spare slashes. Otherwise what to pass
  /// on: the program's own pointer, unless the path led through our directories and out again.
  const char* c_str() const { return path_; }

 private:
  void resolve(std::string_view start, std::string_view path, LastLink last, bool starts_inside);

  const char* path_;
  bool is_ours_ = false;
  PathBuffer buffer_;
};

/// Where an open directory, or AT_FDCWD, really is. Empty on failure.
std::string_view real_path_of(int directory, PathBuffer& buffer);

/// Whether the host's directory at this real path may have entries of ours.
bool may_hold_our_entries(std::string_view real_path);

/// Call before the program gets hold of a directory in or near a mirror. Relative paths may start
/// there, so from now on each costs a system call.
void watch_relative_paths();

/// Whether `path` is absolute and starts in /sys or /dev.
bool starts_near_devices(const char* path);

}  // namespace softhca::preload
