#include "host/system/memory_check.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>

#include "host/system/descriptor.hpp"

namespace softhca::host {
namespace {

/// The argument of the PROCMAP_QUERY ioctl of Linux 6.11, which older headers lack.
struct MappingQuery {
  static constexpr std::uint64_t kReadable = 1;
  static constexpr std::uint64_t kWritable = 2;

  std::uint64_t size = sizeof(MappingQuery);
  std::uint64_t required_rights = 0;
  std::uint64_t address = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t rights = 0;
  std::uint64_t page_size = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t inode = 0;
  std::uint64_t unused[4] = {};
};
static_assert(sizeof(MappingQuery) == 104);
constexpr unsigned long kQueryMapping = _IOWR('f', 17, MappingQuery);

/// Whole pages, from the start of `first` to the end of `last`.
struct PageRange {
  std::uintptr_t first;
  std::uintptr_t last;
  std::uintptr_t page_size;
};

/// Has the kernel read a word, or atomically add zero to it. A fault there is a mere EFAULT.
bool touch_with_futex(std::uintptr_t page, bool writable) {
  std::uint32_t no_waiters = 0;
  const long result =
      writable ? syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
                         FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff))
               : syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &no_waiters, 0);
  return result >= 0 || errno != EFAULT;
}

/// Populating looks at no byte, so Valgrind has nothing to report. But it needs Linux 5.14, and
/// its EINVAL may mean either that or a missing right.
bool touch_page(std::uintptr_t page, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  return madvise(reinterpret_cast<void*>(page), 1, advice) == 0 || touch_with_futex(page, writable);
}

/// Absent if the kernel does not answer such questions.
std::optional<bool> mappings_allow(const Descriptor& maps, const PageRange& pages, bool writable) {
  for (std::uintptr_t next = pages.first; next <= pages.last;) {
    MappingQuery query{
        .required_rights = writable ? MappingQuery::kWritable : MappingQuery::kReadable,
        .address = next};
    if (ioctl(maps.get(), kQueryMapping, &query) != 0) {
      return errno == ENOENT ? std::optional{false} : std::nullopt;
    }
    // A file may be shorter than its mapping.
    const std::uintptr_t last = std::min<std::uintptr_t>(query.end - pages.page_size, pages.last);
    if (query.inode != 0 && !touch_page(last, writable)) return false;
    next = query.end;
  }
  return true;
}

bool has_no_holes(const PageRange& pages) {
  // The raw call, because the C library's is a cancellation point.
  return syscall(SYS_msync, pages.first, pages.last - pages.first + 1, MS_ASYNC) == 0 ||
         errno != ENOMEM;
}

/// Kept, since opening it takes three times as long as the rest of a registration. It is closed in
/// a forked child, where it would describe the parent. Null if there is none to be had.
const Descriptor* own_mappings() {
  static constinit std::atomic<const Descriptor*> kept = nullptr;
  const Descriptor* known = kept;
  if (known != nullptr && *known) return known;
  auto opened = std::make_unique<const Descriptor>(static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)));
  if (!*opened) return nullptr;
  // The one that this replaces stays, for another thread may be looking at it.
  return kept.compare_exchange_strong(known, opened.get()) ? opened.release() : known;
}

bool pages_are_accessible(const PageRange& pages, bool writable) {
  const bool has_interior = pages.last - pages.first > pages.page_size;
  if (const Descriptor* maps = has_interior ? own_mappings() : nullptr) {
    if (const std::optional<bool> allowed = mappings_allow(*maps, pages, writable)) return *allowed;
  }
  return touch_page(pages.first, writable) &&
         (pages.last == pages.first || touch_page(pages.last, writable)) &&
         (!has_interior || has_no_holes(pages));
}

}  // namespace

bool is_accessible(const void* address, std::size_t length, bool writable) {
  if (length == 0) return true;
  const auto first_byte = reinterpret_cast<std::uintptr_t>(address);
  const std::uintptr_t last_byte = first_byte + (length - 1);
  if (last_byte < first_byte) return false;

  const auto page_size = static_cast<std::uintptr_t>(getpagesize());
  const int saved_errno = errno;
  const bool accessible = pages_are_accessible(
      {.first = first_byte & -page_size, .last = last_byte & -page_size, .page_size = page_size},
      writable);
  errno = saved_errno;
  return accessible;
}

}  // namespace softhca::host
