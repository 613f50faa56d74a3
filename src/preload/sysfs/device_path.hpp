// Recognises the paths that belong to the devices: /sys/class/infiniband*, /sys/class/misc/rdma_cm
// and /dev/infiniband*. Every file operation of the program passes here, perhaps in a signal
// handler or inside malloc, so nothing allocates, locks or has a destructor.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace softhca::preload {

/// Ample for our paths, and small enough for a signal stack.
using PathBuffer = std::array<char, 512>;

/// The entries that we add to real directories.
struct AddedEntry {
  std::string_view parent;
  std::string_view name;
};
inline constexpr std::array<AddedEntry, 4> kAddedEntries{{{"/sys/class", "infiniband"},
                                                          {"/sys/class", "infiniband_verbs"},
                                                          {"/sys/class/misc", "rdma_cm"},
                                                          {"/dev", "infiniband"}}};

class DevicePath {
 public:
  /// `directory` and `path` are as for openat(). Keeps errno.
  DevicePath(int directory, const char* path) noexcept;
  DevicePath(const DevicePath&) = delete;
  DevicePath& operator=(const DevicePath&) = delete;

  bool is_ours() const { return is_ours_; }

  /// If it is ours, the absolute path without dots or spare slashes. Otherwise what to pass on:
  /// the program's own pointer, unless the path led through our directories and out again.
  const char* c_str() const { return path_; }

  /// Whether it ended in a slash or a dot, which only a directory's path may.
  bool demands_directory() const { return demands_directory_; }

  /// Whether it is `parent`, a real directory from kAddedEntries.
  bool is(std::string_view parent) const {
    return parent == std::string_view{buffer_.data(), size_};
  }

 private:
  void start_from(int directory);
  void follow(std::string_view rest);
  bool append(std::string_view name);

  const char* path_;
  bool is_ours_ = false;
  bool demands_directory_ = false;
  std::size_t size_ = 0;
  PathBuffer buffer_;
};

/// Call before the program gets hold of a directory in a mirror. Relative paths may start there,
/// so from now on each costs a system call.
void watch_relative_paths();

/// Whether `path` is absolute and starts in /sys or /dev.
bool starts_near_devices(const char* path);

}  // namespace softhca::preload
