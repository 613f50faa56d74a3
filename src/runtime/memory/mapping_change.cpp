#include "runtime/memory/mapping_change.hpp"

#include <sys/mman.h>
#include <sys/shm.h>

#include "os/mappings.hpp"

namespace softhca::runtime {
namespace {

using Effect = MappingChange::Effect;

// Older headers lack these.
constexpr long kAdviceDontNeedLocked = 24;
constexpr long kAdviceInstallGuard = 102;

/// The kernel refuses an address that is not at the start of a page.
PageRange pages_named_by(std::uintptr_t address, std::uint64_t length) {
  return address % page_size() == 0 ? PageRange::around(address, length) : PageRange{};
}

MappingChange unmapping(PageRange pages) { return {Effect::kUnmap, {pages}}; }

MappingChange change_by_madvise(PageRange pages, int advice) {
  switch (advice) {
    case MADV_DONTNEED:
    case kAdviceDontNeedLocked: return {Effect::kDiscard, {pages}};
    case kAdviceInstallGuard: return unmapping(pages);
    case MADV_REMOVE: return {Effect::kPunch, {pages}};
    case MADV_FREE: return {Effect::kFreeLazily, {pages}};
    default: return {};
  }
}

MappingChange change_by_mremap(PageRange old, std::uint64_t new_length, long flags,
                               std::uintptr_t destination) {
  const std::uintptr_t kept_end = old.start + std::min(old.size(), round_up_to_page(new_length));
  const PageRange replaced =
      (flags & MREMAP_FIXED) != 0 ? pages_named_by(destination, new_length) : PageRange{};
  return {Effect::kUnmap, {PageRange{kept_end, old.end}, replaced}, {old.start, kept_end}};
}

PageRange pages_replaced_by_shmat(long segment, std::uintptr_t address, long flags) {
  shmid_ds status{};
  if ((flags & SHM_REMAP) == 0 || raw_call(SYS_shmctl, segment, IPC_STAT, &status) != 0) return {};
  return pages_named_by((flags & SHM_RND) != 0 ? address & -page_size() : address,
                        status.shm_segsz);
}

/// mprotect() and munmap() may have cut the segment into several mappings.
PageRange pages_detached_by_shmdt(std::uintptr_t address) {
  const Mappings mappings;
  const std::optional<Mapping> first = mappings.at_or_after(address);
  if (!first || !first->is_shared) return {};
  PageRange pages = first->pages;
  for (auto next = first; next && next->is_shared && next->inode == first->inode;
       next = mappings.at_or_after(pages.end)) {
    pages.end = next->pages.end;
  }
  return pages;
}

PageRange pages_released_by_brk(std::uintptr_t new_end) {
  if (new_end == 0) return {};
  return {round_up_to_page(new_end), round_up_to_page(raw_call(SYS_brk, 0))};
}

}  // namespace

bool MappingChange::is_possible_for(long number) {
  switch (number) {
    case SYS_brk:
    case SYS_madvise:
    case SYS_mmap:
    case SYS_mprotect:
    case SYS_mremap:
    case SYS_munmap:
    case SYS_pkey_mprotect:
    case SYS_shmat:
    case SYS_shmdt: return true;
    default: return false;
  }
}

MappingChange MappingChange::of(const SystemCall& call) {
  constexpr long kReadWrite = PROT_READ | PROT_WRITE;
  const auto& arguments = call.arguments;
  const PageRange pages = pages_named_by(arguments[0], arguments[1]);
  switch (call.number) {
    case SYS_munmap: return unmapping(pages);
    case SYS_mmap: return (arguments[3] & MAP_FIXED) != 0 ? unmapping(pages) : MappingChange{};
    case SYS_mremap: return change_by_mremap(pages, arguments[2], arguments[3], arguments[4]);
    case SYS_madvise: return change_by_madvise(pages, static_cast<int>(arguments[2]));
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      return {(arguments[2] & kReadWrite) == kReadWrite ? Effect::kPermit : Effect::kRestrict,
              {pages}};
    case SYS_brk: return unmapping(pages_released_by_brk(arguments[0]));
    case SYS_shmat:
      return unmapping(pages_replaced_by_shmat(arguments[0], arguments[1], arguments[2]));
    case SYS_shmdt: return unmapping(pages_detached_by_shmdt(arguments[0]));
    default: return {};
  }
}

bool MappingChange::was_made(const SystemCall& call, long result) {
  if (call.number == SYS_brk) return result == call.arguments[0];
  // madvise() reports a hole in its range, but has dealt with the rest.
  return !is_error(result) || (call.number == SYS_madvise && result == -ENOMEM);
}

}  // namespace softhca::runtime
