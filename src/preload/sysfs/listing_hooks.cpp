// Lists our directories, and adds our entries to the listings of the host's, such as /sys/class.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <new>
#include <utility>

#include "preload/interpose/next_symbol.hpp"
#include "preload/sysfs/device_files.hpp"

namespace softhca::preload {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64), "the hooks take the two for one");

/// An open listing of a real directory that gets entries of ours after its own.
struct ExtendedListing {
  std::atomic<DIR*> stream;
  /// Freed by closedir(), so that no destructor runs at exit under a thread that is listing.
  std::vector<AddedEntry>* added;
  std::size_t next_added;
  dirent entry;
};

/// Any more that are open at once show the real entries alone.
constinit std::array<ExtendedListing, 8> extended_listings{};

ExtendedListing* find_extended_listing(DIR* stream) {
  for (ExtendedListing& listing : extended_listings) {
    if (listing.stream.load(std::memory_order_relaxed) == stream) return &listing;
  }
  return nullptr;
}

DIR* extend_listing(DIR* stream) {
  if (stream == nullptr) return nullptr;
  PathBuffer buffer;
  const std::string_view real_path = real_path_of(dirfd(stream), buffer);
  if (!may_hold_our_entries(real_path)) return stream;
  std::vector<AddedEntry> added = entries_added_to(real_path);
  if (added.empty()) return stream;
  watch_relative_paths();
  for (ExtendedListing& listing : extended_listings) {
    DIR* unused = nullptr;
    const bool is_claimed = listing.stream.compare_exchange_strong(unused, stream);
    if (!is_claimed) continue;
    listing.added = new (std::nothrow) std::vector{std::move(added)};
    listing.next_added = 0;
    break;
  }
  return stream;
}

dirent* next_added_entry(DIR* stream) {
  ExtendedListing* listing = find_extended_listing(stream);
  if (listing == nullptr || listing->added == nullptr ||
      listing->next_added == listing->added->size()) {
    return nullptr;
  }
  const auto& [name, is_link] = (*listing->added)[listing->next_added++];
  // Inode 0 would mean a deleted entry.
  listing->entry = {.d_ino = 1, .d_reclen = sizeof(dirent), .d_type = DT_DIR};
  if (is_link) listing->entry.d_type = DT_LNK;
  name.copy(listing->entry.d_name, sizeof listing->entry.d_name - 1);
  return &listing->entry;
}

/// What the program gets when the real listing gave `entry`.
dirent* shown_entry(DIR* stream, dirent* entry) {
  if (entry == nullptr) return next_added_entry(stream);
  if (entry->d_type == DT_LNK) {
    // A mirror has links in place of the character devices. An unknown type is right for any
    // entry, and makes the program ask stat().
    const std::string_view name = entry->d_name;
    if (name == "rdma_cm" || name.starts_with("uverbs")) entry->d_type = DT_UNKNOWN;
  }
  return entry;
}

/// glob() bypasses the hooks, unless it is handed them.
int glob_through_hooks(decltype(&glob) real, const char* pattern, int flags,
                       int (*on_error)(const char*, int), glob_t* found) {
  if ((flags & GLOB_ALTDIRFUNC) != 0 || !starts_near_devices(pattern)) {
    return real(pattern, flags, on_error, found);
  }
  found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
  found->gl_readdir = [](void* stream) { return readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = stat;
  found->gl_lstat = lstat;
  const int result = real(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;

SOFTHCA_HOOK DIR* opendir(const char* name) {
  const DevicePath path{AT_FDCWD, name};
  DIR* stream = with_real_path(path, [](const char* real) { return SOFTHCA_NEXT(opendir)(real); });
  const bool is_elsewhere = stream == nullptr || (name[0] == '/' && !starts_near_devices(name));
  return is_elsewhere || path.is_ours() ? stream : extend_listing(stream);
}

SOFTHCA_HOOK DIR* fdopendir(int descriptor) {
  return extend_listing(SOFTHCA_NEXT(fdopendir)(descriptor));
}

SOFTHCA_HOOK dirent* readdir(DIR* stream) {
  return shown_entry(stream, SOFTHCA_NEXT(readdir)(stream));
}

SOFTHCA_HOOK dirent64* readdir64(DIR* stream) {
  auto* entry = reinterpret_cast<dirent*>(SOFTHCA_NEXT(readdir64)(stream));
  return reinterpret_cast<dirent64*>(shown_entry(stream, entry));
}

SOFTHCA_HOOK void rewinddir(DIR* stream) noexcept {
  if (ExtendedListing* listing = find_extended_listing(stream)) listing->next_added = 0;
  SOFTHCA_NEXT(rewinddir)(stream);
}

SOFTHCA_HOOK int closedir(DIR* stream) {
  if (ExtendedListing* listing = find_extended_listing(stream)) {
    delete std::exchange(listing->added, nullptr);
    DIR* held = stream;
    listing->stream.compare_exchange_strong(held, nullptr);
  }
  return SOFTHCA_NEXT(closedir)(stream);
}

SOFTHCA_HOOK int glob(const char* pattern, int flags, int (*on_error)(const char*, int),
                      glob_t* found) noexcept {
  return glob_through_hooks(SOFTHCA_NEXT(glob), pattern, flags, on_error, found);
}

SOFTHCA_HOOK int glob64(const char* pattern, int flags, int (*on_error)(const char*, int),
                        glob64_t* found) noexcept {
  return glob(pattern, flags, on_error, reinterpret_cast<glob_t*>(found));
}
