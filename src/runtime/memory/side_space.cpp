#include "runtime/memory/side_space.hpp"

#include <sys/mman.h>

#include "runtime/memory/forced_access.hpp"

namespace softhca::runtime {
namespace {

constexpr int kReadAndWrite = PROT_READ | PROT_WRITE;
/// MREMAP_DONTUNMAP, which older headers lack.
constexpr int kLeaveMapping = 4;

/// New mappings grow down from the libraries, and will not get a quarter of the way to zero.
PageRange space_below_libraries() {
  constexpr std::uintptr_t kLargestDistance = std::uintptr_t{1} << 40;
  const auto library = reinterpret_cast<std::uintptr_t>(&space_below_libraries);
  const std::uintptr_t distance = std::min(library / 2, kLargestDistance);
  return PageRange::around(library - distance, distance / 2);
}

bool is_locked(PageRange pages) {
  return raw_call(SYS_msync, pages.start, pages.size(), MS_ASYNC | MS_INVALIDATE) == -EBUSY;
}

}  // namespace

SideSpace::SideSpace() : space_{space_below_libraries()}, next_{space_.start} {}

std::optional<SideSpace::Kept> SideSpace::keep(PageRange pages, const Mapping& mapping,
                                               MappingChange::Effect effect) {
  using enum MappingChange::Effect;
  Kept kept{.from = pages, .has_all_rights = mapping.is_readable && mapping.is_writable};
  if (mapping.is_shared) {
    if (effect != kUnmap && effect != kPunch && effect != kRestrict) return std::nullopt;
    // A copy must not stand in for an alias, or the others who map the file would see no write.
    kept.to = effect == kPunch ? copy(pages) : alias(pages);
    if (kept.to == 0 && effect == kRestrict) return std::nullopt;
  } else {
    // Private pages cannot be in two places, so protected ones stay, and are reached by force.
    if (effect != kUnmap && effect != kDiscard) return std::nullopt;
    kept.to = move(pages);
    kept.is_moved = kept.to != 0;
    if (!kept.is_moved) kept.to = copy(pages);
  }
  return kept;
}

void SideSpace::commit(const Kept& kept) {
  if (kept.to == 0) return;
  const std::uint64_t size = kept.from.size();
  raw_call(SYS_madvise, kept.to, size, MADV_DONTFORK);
  // A file that was opened for reading refuses more, and no region can need more of it.
  if (!kept.has_all_rights && raw_call(SYS_mprotect, kept.to, size, kReadAndWrite) != 0) {
    raw_call(SYS_mprotect, kept.to, size, PROT_READ);
  }
}

void SideSpace::undo(const Kept& kept) {
  const std::uint64_t size = kept.from.size();
  if (kept.is_moved) {
    raw_call(SYS_mremap, kept.to, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, kept.from.start);
  } else if (kept.to != 0) {
    release({kept.to, kept.to + size});
  }
}

void SideSpace::release(PageRange pages) { raw_call(SYS_munmap, pages.start, pages.size()); }

/// Returns 0 on failure, as do the four below. The address is only a hint to the kernel.
std::uintptr_t SideSpace::map(PageRange like, int protection) {
  // With the same offset in a huge page, the kernel moves whole page tables.
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (next_ >= space_.end) next_ = space_.start;
  if (like.size() >= kHugePage) next_ += (like.start - next_) % kHugePage;
  const long address = raw_call(SYS_mmap, next_, like.size(), protection,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (is_error(address)) return 0;
  next_ += like.size();
  return address;
}

std::uintptr_t SideSpace::remap(PageRange pages, std::uint64_t old_size, int flags) {
  const std::uintptr_t place = map(pages, PROT_NONE);
  if (place == 0) return 0;
  if (is_error(raw_call(SYS_mremap, pages.start, old_size, pages.size(),
                        MREMAP_MAYMOVE | MREMAP_FIXED | flags, place))) {
    release({place, place + pages.size()});
    return 0;
  }
  return place;
}

/// An old size of 0 asks for a second mapping of the same shared pages.
std::uintptr_t SideSpace::alias(PageRange pages) { return remap(pages, 0, 0); }

/// The old mapping stays, empty, since another thread's mmap() could land in a hole. That needs
/// Linux 5.7, or 5.13 for a file, and would unlock the rest of a locked mapping.
std::uintptr_t SideSpace::move(PageRange pages) {
  return is_locked(pages) ? 0 : remap(pages, pages.size(), kLeaveMapping);
}

std::uintptr_t SideSpace::copy(PageRange pages) {
  const std::uintptr_t place = map(pages, kReadAndWrite);
  if (place == 0) return 0;
  if (!force_read({reinterpret_cast<std::uint8_t*>(place), pages.size()},
                  reinterpret_cast<const std::uint8_t*>(pages.start))) {
    release({place, place + pages.size()});
    return 0;
  }
  return place;
}

void* SideSpace::allocate(std::size_t size) {
  return reinterpret_cast<void*>(map({0, round_up_to_page(size)}, kReadAndWrite));
}

}  // namespace softhca::runtime
