#include "block/extent_map.hpp"

namespace softhca::block {
namespace {

/// A node of the map, and the allocator's headers.
constexpr std::size_t kExtentOverhead = 128;
/// Splitting an extent copies its data. This is a multiple of every block size.
constexpr std::uint64_t kMostExtentData = std::uint64_t{64} * 1024;

}  // namespace

void ExtentMap::record(const Change& change) {
  erase(change.offset, change.length);
  ++sequence_;
  const std::uint64_t step = change.data.empty() ? change.length : kMostExtentData;
  for (std::uint64_t done = 0; done < change.length; done += step) {
    const Change part = change.part(change.offset + done, std::min(step, change.length - done));
    extents_.emplace(part.offset, Extent{.operation = part.operation,
                                         .flags = part.flags,
                                         .length = part.length,
                                         .sequence = sequence_,
                                         .is_certain = part.operation != Operation::kDiscard,
                                         .data = copy_of(part.data)});
    memory_ += kExtentOverhead + part.data.size();
  }
}

void ExtentMap::erase(std::uint64_t offset, std::uint64_t length) {
  auto extent = split_at(offset);
  for (const auto end = split_at(offset + length); extent != end;) extent = remove(extent);
}

void ExtentMap::mark_uncertain(std::uint64_t offset, std::uint64_t length) {
  auto extent = split_at(offset);
  for (const auto end = split_at(offset + length); extent != end; ++extent) {
    extent->second.is_certain = false;
  }
}

void ExtentMap::erase_through(std::uint64_t sequence) {
  for (auto extent = extents_.begin(); extent != extents_.end();) {
    extent = extent->second.sequence <= sequence ? remove(extent) : std::next(extent);
  }
}

std::vector<Change> ExtentMap::changes() const {
  std::vector<Change> all;
  all.reserve(extents_.size());
  for (const auto& entry : extents_) all.push_back(change_of(entry));
  return all;
}

std::vector<Change> ExtentMap::certain_changes() const {
  std::vector<Change> certain;
  for (const auto& entry : extents_) {
    if (entry.second.is_certain) certain.push_back(change_of(entry));
  }
  return certain;
}

ExtentMap::Extents::iterator ExtentMap::split_at(std::uint64_t offset) {
  const auto next = extents_.lower_bound(offset);
  if (next == extents_.begin()) return next;
  auto& [start, head] = *std::prev(next);
  const std::uint64_t kept = offset - start;
  if (kept >= head.length) return next;

  const auto cut = head.data.begin() + (head.data.empty() ? 0 : static_cast<std::ptrdiff_t>(kept));
  const auto tail = extents_.emplace_hint(next, offset,
                                          Extent{.operation = head.operation,
                                                 .flags = head.flags,
                                                 .length = head.length - kept,
                                                 .sequence = head.sequence,
                                                 .is_certain = head.is_certain,
                                                 .data = {cut, head.data.end()}});
  head.length = kept;
  head.data.erase(cut, head.data.end());
  head.data.shrink_to_fit();
  memory_ += kExtentOverhead;
  return tail;
}

ExtentMap::Extents::iterator ExtentMap::remove(Extents::iterator extent) {
  memory_ -= kExtentOverhead + extent->second.data.size();
  std::vector<std::uint8_t>& data = extent->second.data;
  if (data.size() == kMostExtentData) spares_.push_back(std::move(data));
  return extents_.erase(extent);
}

std::vector<std::uint8_t> ExtentMap::copy_of(rtrs::Bytes data) {
  std::vector<std::uint8_t> copy;
  // A smaller extent frees a spare, so that spares never add to the most that the map has taken.
  if (!spares_.empty()) {
    if (data.size() == kMostExtentData) copy = std::move(spares_.back());
    spares_.pop_back();
  }
  copy.assign(data.begin(), data.end());
  return copy;
}

Change ExtentMap::change_of(const Extents::value_type& entry) {
  const auto& [offset, extent] = entry;
  return {extent.operation, offset, extent.length, extent.flags, extent.data};
}

}  // namespace softhca::block
