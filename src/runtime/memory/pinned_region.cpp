#include "runtime/memory/pinned_region.hpp"

#include "runtime/memory/forced_access.hpp"
#include "runtime/memory/pin_table.hpp"

namespace softhca::runtime {

PinnedRegion::PinnedRegion(PinTable& table, std::uintptr_t address, std::uint64_t length)
    : Region{address}, table_{table}, extents_{&table.records()} {
  const bool is_pinned = table_.pin(*this, PageRange::around(address, length));
  if (!is_pinned) throw std::bad_alloc{};
}

PinnedRegion::~PinnedRegion() { table_.unpin(*this); }

MutableBytes PinnedRegion::extent_at(std::uint64_t offset, std::uint64_t length) const {
  const std::uint64_t from_first_page = address() % page_size() + offset;
  const auto after = extents_.upper_bound(from_first_page);
  if (after == extents_.begin()) return {};
  const Extent& extent = std::prev(after)->second->second;
  const std::uint64_t skipped = from_first_page - extent.offset;
  if (skipped >= extent.pages.size()) return {};
  return {reinterpret_cast<std::uint8_t*>(extent.pages.start + skipped),
          std::min(length, extent.pages.size() - skipped)};
}

bool PinnedRegion::read_slow(std::uint64_t offset, MutableBytes into) const {
  for (std::size_t done = 0; done != into.size();) {
    const MutableBytes memory = extent_at(offset + done, into.size() - done);
    if (memory.empty() || !force_read(into.subspan(done, memory.size()), memory.data())) {
      return false;
    }
    done += memory.size();
  }
  return true;
}

bool PinnedRegion::write_slow(std::uint64_t offset, Bytes from) {
  for (std::size_t done = 0; done != from.size();) {
    const MutableBytes memory = extent_at(offset + done, from.size() - done);
    if (memory.empty() || !force_write(memory.data(), from.subspan(done, memory.size()))) {
      return false;
    }
    done += memory.size();
  }
  return true;
}

bool PinnedRegion::apply_slow(std::uint64_t offset, const transport::AtomicOperation& operation,
                              std::uint64_t& found) {
  const MutableBytes word = extent_at(offset, sizeof found);
  return !word.empty() && force_atomic(word.data(), operation, found);
}

}  // namespace softhca::runtime
