#include "runtime/memory/pin_table.hpp"

#include <linux/membarrier.h>
#include <sys/mman.h>

#include <csignal>
#include <mutex>

namespace softhca::runtime {
namespace {

/// A signal handler that changes mappings must not wait for the thread that it has interrupted.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_in_pin_table = false;

class TableLock {
 public:
  explicit TableLock(SpinLock& lock) : lock_{lock} {
    is_in_pin_table = true;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    lock_.lock();
  }
  TableLock(const TableLock&) = delete;
  TableLock& operator=(const TableLock&) = delete;
  ~TableLock() {
    lock_.unlock();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    is_in_pin_table = false;
  }

 private:
  SpinLock& lock_;
};

/// Holds signals back, so that no handler releases pages, or starts a copy, during a change.
class Uninterrupted {
 public:
  Uninterrupted() {
    const std::uint64_t all_but_faults = ~(1ULL << (SIGSEGV - 1) | 1ULL << (SIGBUS - 1));
    raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &all_but_faults, &usual_mask_, sizeof usual_mask_);
  }
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted() {
    raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &usual_mask_, nullptr, sizeof usual_mask_);
  }

 private:
  std::uint64_t usual_mask_ = 0;
};

/// An extent has a record in the index, and one in its region.
constexpr std::size_t kRecordsPerExtent = 2;
/// For when no mapping can be had, which is just when a program starts to unmap.
constexpr std::size_t kSpareRecords = 1024;

void nap(long nanoseconds) {
  const timespec length{.tv_nsec = nanoseconds};
  raw_call(SYS_nanosleep, &length, nullptr);
}

void fence_all_threads() {
  const auto fence = [] {
    return raw_call(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) == 0;
  };
  if (fence()) return;
  if (raw_call(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0 && fence())
    return;
  // Before Linux 4.14. No processor keeps a store to itself for this long.
  nap(1'000'000);
}

/// While this lives no copy is in progress.
class PausedCopies {
 public:
  explicit PausedCopies(const std::pmr::list<transport::DmaEngine*>& engines) : engines_{engines} {
    for (transport::DmaEngine* engine : engines_) engine->pause();
    fence_all_threads();
    for (const transport::DmaEngine* engine : engines_) {
      while (engine->is_busy()) nap(1000);
    }
  }
  PausedCopies(const PausedCopies&) = delete;
  PausedCopies& operator=(const PausedCopies&) = delete;
  ~PausedCopies() {
    for (transport::DmaEngine* engine : engines_) engine->resume();
  }

 private:
  const std::pmr::list<transport::DmaEngine*>& engines_;
};

}  // namespace

PinTable& PinTable::of_this_process() {
  // Never freed: the regions that a child has inherited point into its parent's table.
  static constinit std::atomic<PinTable*> newest = nullptr;
  PinTable* known = newest;
  if (known != nullptr && known->process_ == raw_call(SYS_getpid)) return *known;
  auto table = std::make_unique<PinTable>();
  return newest.compare_exchange_strong(known, table.get()) ? *table.release() : *known;
}

void PinTable::add_engine(transport::DmaEngine& engine) {
  const TableLock lock{lock_};
  engines_.push_back(&engine);
}

void PinTable::remove_engine(transport::DmaEngine& engine) {
  const TableLock lock{lock_};
  std::erase(engines_, &engine);
}

// ---- Registration ----

bool PinTable::pin(PinnedRegion& region, PageRange pages) {
  if (pages.empty()) return true;
  const Uninterrupted uninterrupted;
  const TableLock lock{lock_};
  if (!records_.reserve(kSpareRecords)) return false;
  const std::scoped_lock changing{extents_lock_};
  add({.region = &region, .pages = pages});
  in_use.store(this, std::memory_order_release);
  return true;
}

/// With no room for its records, the region loses these pages.
void PinTable::add(const Extent& extent) {
  if (extent.pages.empty() || !records_.reserve(kRecordsPerExtent)) return;
  extent.region->extents()[extent.offset] = extents_.add(extent);
}

void PinTable::unpin(PinnedRegion& region) {
  const Uninterrupted uninterrupted;
  const TableLock lock{lock_};
  for (const auto& [offset, position] : region.extents()) {
    const Extent extent = position->second;
    std::unique_lock changing{extents_lock_};
    extents_.remove(position);
    changing.unlock();
    if (extent.is_set_aside) release_unpinned(extent.pages);
  }
  region.extents().clear();
  if (extents_.empty()) in_use.store(nullptr, std::memory_order_release);
}

void PinTable::release_unpinned(PageRange set_aside) {
  for (PageRange rest = set_aside; !rest.empty();) {
    const PageRange pinned = extents_.first_run_in(rest);
    if (pinned.empty()) return SideSpace::release(rest);
    if (pinned.start != rest.start) SideSpace::release({rest.start, pinned.start});
    rest.start = pinned.end;
  }
}

// ---- The program's system calls ----

long PinTable::keep_pages_across(const SystemCall& call) {
  const MappingChange change = MappingChange::of(call);
  if (is_any_pinned(std::array{change.affected[0], change.affected[1], change.moved})) {
    return make_change(call, change);
  }
  const long result = call.make();
  if (call.number == SYS_mmap && !is_error(result)) {
    // The kernel has found these addresses to be free.
    forget_if_pinned(PageRange::around(result, call.arguments[1]));
  }
  return result;
}

bool PinTable::is_any_pinned(std::span<const PageRange> ranges) {
  if (is_in_pin_table || std::ranges::all_of(ranges, &PageRange::empty)) return false;
  // A child may get here before any handler of fork() has run, and find the lock taken for good.
  const auto is_child = [&] { return raw_call(SYS_getpid) != process_; };
  if (extents_lock_.is_held() && is_child()) return false;
  const TableLock lock{extents_lock_};
  const auto is_pinned = [&](PageRange range) { return extents_.first_in(range).has_value(); };
  return std::ranges::any_of(ranges, is_pinned) && !is_child();
}

void PinTable::forget_if_pinned(PageRange gone) {
  if (!is_any_pinned({&gone, 1})) return;
  const Uninterrupted uninterrupted;
  const TableLock lock{lock_};
  const PausedCopies paused{engines_};
  relocate(gone, 0, false);
}

void PinTable::forget_if_unmapped(PageRange pages) {
  PinTable* table = in_use.load(std::memory_order_acquire);
  if (table == nullptr || !table->is_any_pinned({&pages, 1})) return;
  const Uninterrupted uninterrupted;
  // Under the lock, no other thread can register what it has mapped there since.
  const TableLock lock{table->lock_};
  if (raw_call(SYS_msync, pages.start, page_size(), MS_ASYNC) != -ENOMEM) return;
  const PausedCopies paused{table->engines_};
  table->relocate(pages, 0, false);
}

long PinTable::make_change(const SystemCall& call, const MappingChange& change) {
  // Linux never frees a pinned page lazily, and is free to keep the others too.
  if (change.effect == MappingChange::Effect::kFreeLazily) return 0;

  const Uninterrupted uninterrupted;
  const TableLock lock{lock_};
  const PausedCopies paused{engines_};
  KeptPages all_kept{&records_};
  bool has_kept_all = true;
  for (const PageRange range : change.affected)
    has_kept_all &= keep(range, change.effect, all_kept);
  const long result = call.make();
  if (!MappingChange::was_made(call, result)) {
    for (const SideSpace::Kept& kept : all_kept) SideSpace::undo(kept);
    return result;
  }

  for (const SideSpace::Kept& kept : all_kept) {
    SideSpace::commit(kept);
    relocate(kept.from, kept.to, true);
  }
  if (!has_kept_all) {
    for (const PageRange range : change.affected) relocate(range, 0, false);
  }
  const auto destination = static_cast<std::uintptr_t>(result);
  if (destination != change.moved.start) relocate(change.moved, destination, false);
  return result;
}

/// Sets aside the pinned pages of `range`, one mapping at a time. Returns false if it runs out of
/// records.
bool PinTable::keep(PageRange range, MappingChange::Effect effect, KeptPages& all_kept) {
  PageRange run = extents_.first_run_in(range);
  if (run.empty() || effect == MappingChange::Effect::kPermit) return true;
  const Mappings mappings;
  while (!run.empty()) {
    // With no list to look in, private memory is the guess that never lets new pages be touched.
    const std::optional<Mapping> mapping =
        mappings.is_open() ? mappings.at_or_after(run.start) : Mapping{.pages = run};
    if (!mapping) break;
    if (!records_.reserve(1)) return false;
    const PageRange pages = mapping->pages.within(run);
    if (!pages.empty()) {
      if (const auto kept = side_space_.keep(pages, *mapping, effect)) all_kept.push_back(*kept);
    }
    run = extents_.first_run_in({pages.end, range.end});
  }
  return true;
}

/// The pages that were at `from` are now at `to`, or nowhere if that is 0. The two do not overlap.
void PinTable::relocate(PageRange from, std::uintptr_t to, bool is_set_aside) {
  const std::scoped_lock changing{extents_lock_};
  while (const auto position = extents_.first_in(from)) {
    const Extent whole = (*position)->second;
    extents_.remove(*position);
    whole.region->extents().erase(whole.offset);
    whole.region->mark_moved();

    const auto part = [&](PageRange pages) {
      return Extent{whole.region, whole.offset + (pages.start - whole.pages.start), pages,
                    whole.is_set_aside};
    };
    Extent moved = part(whole.pages.within(from));
    add(part({whole.pages.start, moved.pages.start}));
    add(part({moved.pages.end, whole.pages.end}));
    if (to == 0) continue;
    moved.pages = {to + (moved.pages.start - from.start), to + (moved.pages.end - from.start)};
    moved.is_set_aside = is_set_aside;
    add(moved);
  }
}

}  // namespace softhca::runtime
