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

/// The scatter/gather entries of one work request, seen as a single run of bytes.
class SgeList {
 public:
  SgeList(std::span<const ibv_sge> entries, DmaEngine& dma, const Accessor& who)
      : entries_{entries}, dma_{dma}, who_{who} {}

  Checked<> check(std::uint32_t rights) const {
    return visit(0, total_length(entries_), rights,
                 [&](const Access& entry, auto...) { return dma_.check(entry); });
  }

  Checked<> gather(std::uint64_t offset, MutableBytes into, bool streams = false) const {
    return visit(
        offset, into.size(), 0,
        [&](const Access& entry, std::uint64_t skipped, std::size_t done, std::size_t size) {
          return dma_.read(entry, skipped, into.subspan(done, size), streams);
        });
  }

  Checked<> scatter(std::uint64_t offset, Bytes from) const {
    return visit(
        offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
        [&](const Access& entry, std::uint64_t skipped, std::size_t done, std::size_t size) {
          return dma_.write(entry, skipped, from.subspan(done, size));
        });
  }

 private:
  /// Calls `action(entry, offset in the entry, offset in the range, size)` for each piece of a
  /// range that the list contains.
  template <typename Action>
  Checked<> visit(std::uint64_t offset, std::uint64_t size, std::uint32_t rights,
                  Action action) const {
    std::uint64_t done = 0;
    for (const ibv_sge& entry : entries_) {
      if (done == size) break;
      if (offset >= entry.length) {
        offset -= entry.length;
        continue;
      }
      const std::uint64_t piece = std::min(entry.length - offset, size - done);
      SOFTHCA_TRY(action(access_to(entry, rights, who_), offset, done, piece));
      done += piece;
      offset = 0;
    }
    return {};
  }

  std::span<const ibv_sge> entries_;
  DmaEngine& dma_;
  Accessor who_;
};

}  // namespace softhca::transport
