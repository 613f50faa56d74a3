#include "preload/sysfs/device_path.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "os/raw_call.hpp"
#include "preload/sysfs/tree_mirror.hpp"

namespace softhca::preload {
namespace {

enum class RelativePaths { kUnknown, kIgnored, kWatched };
constinit std::atomic<RelativePaths> relative_paths = RelativePaths::kUnknown;

bool belongs_to_devices(std::string_view path) {
  return path.starts_with("/sys/class/infiniband") || path.starts_with("/dev/infiniband") ||
         path == "/sys/class/misc/rdma_cm" || path.starts_with("/sys/class/misc/rdma_cm/");
}

/// The root is the empty string here.
bool leads_to_devices(std::string_view path) {
  return path.empty() || path == "/sys" ||
         std::ranges::find(kAddedEntries, path, &AddedEntry::parent) != kAddedEntries.end();
}

/// Raw system calls, since our own hooks would hide the mirror. Empty on failure.
std::string_view real_path_of(int directory, PathBuffer& buffer) {
  long size = 0;
  if (directory == AT_FDCWD) {
    size = raw_call(SYS_getcwd, buffer.data(), buffer.size()) - 1;
  } else {
    std::array<char, 32> link{"/proc/self/fd/"};
    std::to_chars(link.data() + std::strlen(link.data()), &link.back(), directory);
    size = raw_call(SYS_readlinkat, AT_FDCWD, link.data(), buffer.data(), buffer.size());
  }
  if (size <= 0 || size >= std::ssize(buffer)) return {};
  return {buffer.data(), static_cast<std::size_t>(size)};
}

/// A process may have inherited a working directory in a mirror. It looks once.
bool relative_paths_are_watched(PathBuffer& scratch) {
  RelativePaths state = relative_paths.load(std::memory_order_relaxed);
  if (state == RelativePaths::kUnknown) {
    const bool inside = !path_within_mirror(real_path_of(AT_FDCWD, scratch)).empty();
    relative_paths.compare_exchange_strong(
        state, inside ? RelativePaths::kWatched : RelativePaths::kIgnored);
    state = relative_paths;
  }
  return state == RelativePaths::kWatched;
}

}  // namespace

void watch_relative_paths() { relative_paths = RelativePaths::kWatched; }

bool starts_near_devices(const char* path) {
  if (path[0] != '/') return false;
  while (path[0] == '/') ++path;
  return (std::strncmp(path, "sys", 3) == 0 || std::strncmp(path, "dev", 3) == 0) &&
         (path[3] == '/' || path[3] == '\0');
}

DevicePath::DevicePath(int directory, const char* path) noexcept : path_{path} {
  // Headers promise that a path is never null, yet Rust probes for statx() with one.
  asm("" : "+r"(path));
  if (path == nullptr || path[0] == '\0') return;

  if (path[0] == '/') {
    if (starts_near_devices(path)) follow(path);
  } else if (std::strncmp(path, "infiniband", 10) == 0 || relative_paths_are_watched(buffer_)) {
    start_from(directory);
    if (size_ != 0) follow(path);
  }
}

void DevicePath::start_from(int directory) {
  std::string_view start = real_path_of(directory, buffer_);
  if (const auto within = path_within_mirror(start); !within.empty()) start = within;
  if (!belongs_to_devices(start) && !leads_to_devices(start)) return;
  size_ = start.size();
  if (size_ != 0) std::memmove(buffer_.data(), start.data(), size_);
}

/// Dots can be resolved as text as long as the path stays among directories known to be no links.
void DevicePath::follow(std::string_view rest) {
  const auto so_far = [this] { return std::string_view{buffer_.data(), size_}; };
  bool entered = belongs_to_devices(so_far());
  for (bool more = true; more;) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    more = name.size() < rest.size();
    rest.remove_prefix(name.size() + (more ? 1 : 0));

    demands_directory_ = name.empty() || name == "." || name == "..";
    if (name == ".." && size_ != 0) size_ = so_far().rfind('/');
    if (!demands_directory_ && !append(name)) return;

    if (belongs_to_devices(so_far())) {
      entered = true;
    } else if (!leads_to_devices(so_far())) {
      if (!entered || (more && !append(rest))) return;
      break;
    }
  }
  if (!entered) return;
  if (size_ == 0) append("");
  buffer_[size_] = '\0';
  path_ = buffer_.data();
  is_ours_ = belongs_to_devices(so_far());
}

bool DevicePath::append(std::string_view name) {
  if (size_ + name.size() + 2 > buffer_.size()) {
    size_ = 0;
    return false;
  }
  buffer_[size_++] = '/';
  size_ += name.copy(&buffer_[size_], name.size());
  return true;
}

}  // namespace softhca::preload
