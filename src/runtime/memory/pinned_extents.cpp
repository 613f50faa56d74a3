#include "runtime/memory/pinned_extents.hpp"

#include <bit>

namespace softhca::runtime {

PinnedExtents::Position PinnedExtents::add(const Extent& extent) {
  return extents_.emplace(Order{std::bit_width(extent.pages.size()), extent.pages.start}, extent);
}

std::optional<PinnedExtents::Position> PinnedExtents::first_in(PageRange range) const {
  if (range.empty()) return std::nullopt;
  std::optional<Position> first;
  for (auto group = extents_.begin(); group != extents_.end();) {
    const int bits = group->first.first;
    const std::uintptr_t earliest = range.start - std::min(range.start, std::uintptr_t{1} << bits);
    const auto last = extents_.lower_bound({bits, range.end});
    const auto found =
        std::find_if(extents_.lower_bound({bits, earliest}), last,
                     [&](const auto& entry) { return entry.second.pages.end > range.start; });
    if (found != last && (!first || found->second.pages.start < (*first)->second.pages.start)) {
      first = found;
    }
    group = extents_.lower_bound({bits + 1, 0});
  }
  return first;
}

PageRange PinnedExtents::first_run_in(PageRange range) const {
  std::optional<Position> next = first_in(range);
  if (!next) return {};
  PageRange run = (*next)->second.pages;
  while (next && (*next)->second.pages.start <= run.end) {
    run.end = (*next)->second.pages.end;
    next = first_in({run.end, range.end});
  }
  return run.within(range);
}

}  // namespace softhca::runtime
