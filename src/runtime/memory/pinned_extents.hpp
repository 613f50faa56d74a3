#pragma once

#include <map>
#include <memory_resource>
#include <optional>

#include "os/page_range.hpp"

namespace softhca::runtime {

class PinnedRegion;

/// Consecutive pages of a region that are at consecutive addresses.
struct Extent {
  PinnedRegion* region = nullptr;
  /// From the start of the region's first page.
  std::uint64_t offset = 0;
  PageRange pages;
  /// Whether the mapping is ours, and must go with its last extent.
  bool is_set_aside = false;
};

/// The extents of all regions, by where they are now. They may overlap.
class PinnedExtents {
 public:
  /// Extents whose sizes have the same number of bits lie together, in the order of their starts.
  /// Among those, one that overlaps a range starts at most a known distance before it.
  using Order = std::pair<int, std::uintptr_t>;
  using Position = std::pmr::multimap<Order, Extent>::const_iterator;

  explicit PinnedExtents(std::pmr::memory_resource& memory) : extents_{&memory} {}

  bool empty() const { return extents_.empty(); }
  Position add(const Extent& extent);
  void remove(Position position) { extents_.erase(position); }

  /// The extent that overlaps `range` and starts first, if any does.
  std::optional<Position> first_in(PageRange range) const;
  /// The first pages of `range` that extents cover with no gap. Empty if they cover none.
  PageRange first_run_in(PageRange range) const;

 private:
  std::pmr::multimap<Order, Extent> extents_;
};

}  // namespace softhca::runtime
