#pragma once

#include <list>
#include <span>

#include "core/memory/dma_engine.hpp"
#include "os/spin_lock.hpp"
#include "runtime/memory/pinned_region.hpp"
#include "runtime/memory/record_pool.hpp"

namespace softhca::runtime {

/// The registered pages of this process, over all its devices. An ordinary user cannot pin pages,
/// so the table sees each system call that would take some away, and sets them aside first.
///
/// Such calls come from inside malloc(), with its locks held. So nothing here calls malloc(), or
/// waits for a thread that might.
class PinTable {
 public:
  /// A forked child gets a new one, since its parent's regions are not its own.
  static PinTable& of_this_process();

  /// Makes a system call for the program. Returns the result, or a negated error number.
  static long execute(const SystemCall& call) {
    PinTable* table = in_use.load(std::memory_order_acquire);
    if (table == nullptr || !MappingChange::is_possible_for(call.number)) return call.make();
    return table->keep_pages_across(call);
  }

  static bool has_pinned_pages() { return in_use != nullptr; }
  /// Whatever was pinned at `pages` has gone without a call that execute() could see.
  static void forget(PageRange pages) {
    if (PinTable* table = in_use.load(std::memory_order_acquire)) table->forget_if_pinned(pages);
  }
  static void forget_if_unmapped(PageRange pages);

  /// An engine that may use pinned regions, and so must stop while pages move.
  void add_engine(transport::DmaEngine& engine);
  void remove_engine(transport::DmaEngine& engine);

  // For PinnedRegion. pin() returns false if there is no memory for its records.
  [[nodiscard]] bool pin(PinnedRegion& region, PageRange pages);
  void unpin(PinnedRegion& region);
  std::pmr::memory_resource& records() { return records_; }

 private:
  using KeptPages = std::pmr::list<SideSpace::Kept>;

  long keep_pages_across(const SystemCall& call);
  bool is_any_pinned(std::span<const PageRange> ranges);
  void forget_if_pinned(PageRange gone);
  long make_change(const SystemCall& call, const MappingChange& change);
  bool keep(PageRange range, MappingChange::Effect effect, KeptPages& all_kept);
  void relocate(PageRange from, std::uintptr_t to, bool is_set_aside);
  void add(const Extent& extent);
  void release_unpinned(PageRange set_aside);

  /// Null while no page is pinned, so that such a process pays one load for each call.
  static inline constinit std::atomic<PinTable*> in_use = nullptr;

  const long process_ = raw_call(SYS_getpid);
  /// Guards the rest. It is held across system calls, which may wait for a thread that watches the
  /// pages with userfaultfd.
  SpinLock lock_;
  /// Is enough to read `extents_`, so that a call for other pages never waits for such a thread.
  SpinLock extents_lock_;
  SideSpace side_space_;
  RecordPool records_{side_space_};
  PinnedExtents extents_{records_};
  std::pmr::list<transport::DmaEngine*> engines_{&records_};
};

}  // namespace softhca::runtime
