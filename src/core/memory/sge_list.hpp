#pragma once

#include <algorithm>
#include <span>

#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

inline std::uint64_t total_length(std::span<const ibv_sge> entries) {
  std::uint64_t total = 0;
  for (const ibv_sge& entry : entries) total += entry.length;
  return total;
}

inline Access access_to(const ibv_sge& entry, std::uint32_t rights, const Accessor& who) {
  return {Key{entry.lkey}, rights, entry.addr, entry.length, who};
}

/// The scatter/gather entries of one work request, seen as a single run of bytes. After a failure,
/// DmaEngine::cause() says why.
class SgeList {
 public:
  /// The entries must cover every range that is named below.
  SgeList(const ibv_sge* entries, DmaEngine& dma, const Accessor& who)
      : entries_{entries}, dma_{dma}, who_{who} {}

  [[nodiscard]] bool check(std::uint64_t length) const {
    return visit(0, length, 0, [&](const Access& entry, auto...) { return dma_.check(entry); });
  }

  [[nodiscard]] bool gather(std::uint64_t offset, MutableBytes into, Copier* copier) const {
    return visit(
        offset, into.size(), 0,
        [&](const Access& entry, std::uint64_t skipped, std::size_t done, std::size_t size) {
          return dma_.read(entry, skipped, into.subspan(done, size), copier);
        });
  }

  [[nodiscard]] bool scatter(std::uint64_t offset, Bytes from) const {
    return visit(
        offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
        [&](const Access& entry, std::uint64_t skipped, std::size_t done, std::size_t size) {
          return dma_.write(entry, skipped, from.subspan(done, size));
        });
  }

  // These fail with no cause unless the first entry has all of the range, and its key is in the
  // cache. That entry must be there to read, even in an empty list.
  [[nodiscard]] bool gather_cached(std::uint64_t offset, MutableBytes into, Copier* copier) const {
    if (offset + into.size() > entries_->length) [[unlikely]]
      return false;
    return dma_.read_cached(access_to(*entries_, 0, who_), offset, into, copier);
  }
  [[nodiscard]] bool scatter_cached(std::uint64_t offset, Bytes from) const {
    if (offset + from.size() > entries_->length) [[unlikely]]
      return false;
    return dma_.write_cached(access_to(*entries_, IBV_ACCESS_LOCAL_WRITE, who_), offset, from);
  }

 private:
  /// Calls `action(entry, offset in the entry, offset in the range, size)` for each piece of a
  /// range.
  template <typename Action>
  bool visit(std::uint64_t offset, std::uint64_t size, std::uint32_t rights, Action action) const {
    const ibv_sge* entry = entries_;
    for (std::uint64_t done = 0; done != size; ++entry) {
      if (offset >= entry->length) {
        offset -= entry->length;
        continue;
      }
      const std::uint64_t piece = std::min(entry->length - offset, size - done);
      if (!action(access_to(*entry, rights, who_), offset, done, piece)) return false;
      done += piece;
      offset = 0;
    }
    return true;
  }

  const ibv_sge* entries_;
  DmaEngine& dma_;
  const Accessor& who_;
};

}  // namespace softhca::transport
