#include "os/memory_check.hpp"

#include <linux/futex.h>
#include <linux/mman.h>
#include <sys/mman.h>

#include <optional>

#include "os/descriptor.hpp"
#include "os/mappings.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

/// Has the kernel read a word, or atomically add zero to it. A fault there is a mere EFAULT.
bool touch_with_futex(std::uintptr_t page, bool writable) {
  std::uint32_t no_waiters = 0;
  const long result =
      writable ? raw_call(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                          FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff))
               : raw_call(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &no_waiters, 0);
  return result != -EFAULT;
}

/// Populating looks at no byte, so Valgrind has nothing to report. But it needs Linux 5.14, and
/// its EINVAL may mean either that or a missing right.
bool touch_page(std::uintptr_t page, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  return raw_call(SYS_madvise, page, 1, advice) == 0 || touch_with_futex(page, writable);
}

/// Absent if the kernel does not answer such questions.
std::optional<bool> mappings_allow(const Descriptor& maps, PageRange pages, bool writable) {
  for (std::uintptr_t next = pages.start; next < pages.end;) {
    const auto mapping = query_mapping(maps.get(), next);
    if (!mapping) return mapping.error().error == ENOENT ? std::optional{false} : std::nullopt;
    const bool has_right = writable ? mapping->is_writable : mapping->is_readable;
    if (mapping->pages.start > next || !has_right) return false;
    next = mapping->pages.within(pages).end;
    // A file may be shorter than its mapping.
    if (mapping->inode != 0 && !touch_page(next - page_size(), writable)) return false;
  }
  return true;
}

bool has_no_holes(PageRange pages) {
  return raw_call(SYS_msync, pages.start, pages.size(), MS_ASYNC) != -ENOMEM;
}

/// Kept, since opening it takes three times as long as the rest of a registration. It is closed in
/// a forked child, where it would describe the parent. Null if there is none to be had.
const Descriptor* own_mappings() {
  static constinit std::atomic<const Descriptor*> kept = nullptr;
  const Descriptor* known = kept;
  if (known != nullptr && *known) return known;
  auto opened = std::make_unique<const Descriptor>(Descriptor::from(open_mappings));
  if (!*opened) return nullptr;
  // The one that this replaces stays, for another thread may be looking at it.
  return kept.compare_exchange_strong(known, opened.get()) ? opened.release() : known;
}

}  // namespace

bool is_accessible(const void* address, std::size_t length, bool writable) {
  if (length == 0) return true;
  const PageRange pages = PageRange::around(reinterpret_cast<std::uintptr_t>(address), length);
  if (pages.empty()) return false;

  const std::uintptr_t last = pages.end - page_size();
  const bool has_interior = pages.size() > 2 * page_size();
  if (const Descriptor* maps = has_interior ? own_mappings() : nullptr) {
    if (const std::optional<bool> allowed = mappings_allow(*maps, pages, writable)) return *allowed;
  }
  return touch_page(pages.start, writable) && (last == pages.start || touch_page(last, writable)) &&
         (!has_interior || has_no_holes(pages));
}

}  // namespace softhca
