#pragma once

#include "core/memory/region.hpp"
#include "runtime/memory/pinned_extents.hpp"

namespace softhca::runtime {

class PinTable;

/// A region that keeps the pages that it was registered with, wherever they go and whatever their
/// protection, as an adapter's driver does by pinning them.
class PinnedRegion final : public transport::Region {
 public:
  PinnedRegion(PinTable& table, std::uintptr_t address, std::uint64_t length);
  ~PinnedRegion() override;

  MutableBytes extent_at(std::uint64_t offset, std::uint64_t length) const override;

  /// By offset. Pages that could not be kept have no extent. Only the table changes this, under its
  /// lock, and while no copy can use the region.
  using Extents = std::pmr::map<std::uint64_t, PinnedExtents::Position>;
  Extents& extents() { return extents_; }
  using Region::mark_moved;

 private:
  bool read_slow(std::uint64_t offset, MutableBytes into) const override;
  bool write_slow(std::uint64_t offset, Bytes from) override;
  bool apply_slow(std::uint64_t offset, const transport::AtomicOperation& operation,
                  std::uint64_t& found) override;

  PinTable& table_;
  Extents extents_;
};

}  // namespace softhca::runtime
