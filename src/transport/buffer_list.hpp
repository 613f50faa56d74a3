// Copies between a packet and the scatter/gather entries of a work request. Keys are checked on
// every copy, since one can be revoked in the middle of a message.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "base/guarded_copy.hpp"
#include "transport/key_table.hpp"

namespace softhca::transport {

/// `streams` is as Link::streams().
inline Checked<> read_memory(MutableBytes into, const std::uint8_t* memory, bool streams = false) {
  if ((streams ? guarded_stream : guarded_copy)(into.data(), memory, into.size())) [[likely]]
    return {};
  return because(cause::MemoryUnmapped{reinterpret_cast<std::uintptr_t>(memory), into.size()});
}

inline Checked<> write_memory(std::uint8_t* memory, Bytes from) {
  if (guarded_copy(memory, from.data(), from.size())) [[likely]]
    return {};
  return because(cause::MemoryUnmapped{reinterpret_cast<std::uintptr_t>(memory), from.size()});
}

inline std::uint64_t total_length(std::span<const ibv_sge> entries) {
  std::uint64_t total = 0;
  for (const ibv_sge& entry : entries) total += entry.length;
  return total;
}

/// The entries of one request, seen as a single run of bytes.
class BufferList {
 public:
  BufferList(std::span<const ibv_sge> entries, const KeyTable& keys, const Accessor& who)
      : entries_{entries}, keys_{keys}, who_{who} {}

  Checked<> check(std::uint32_t rights) const {
    return visit(0, total_length(entries_), rights, [](auto...) { return Checked<>{}; });
  }

  Checked<> gather(std::uint64_t offset, MutableBytes into, bool streams = false) const {
    return visit(offset, into.size(), 0,
                 [&](const std::uint8_t* memory, std::size_t done, std::size_t size) {
                   if (memory != nullptr)
                     return read_memory(into.subspan(done, size), memory, streams);
                   std::memset(&into[done], 0, size);
                   return Checked<>{};
                 });
  }

  Checked<> scatter(std::uint64_t offset, Bytes from) const {
    return visit(offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
                 [&](std::uint8_t* memory, std::size_t done, std::size_t size) {
                   if (memory == nullptr) return Checked<>{};
                   return write_memory(memory, from.subspan(done, size));
                 });
  }

 private:
  /// Calls `action(memory, bytes before, size)` for each piece of a range that the list contains.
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
      const auto memory = keys_.translate(Key{entry.lkey}, entry.addr, entry.length, rights, who_);
      SOFTHCA_TRY(memory);
      const std::uint64_t piece = std::min(entry.length - offset, size - done);
      SOFTHCA_TRY(action(*memory == nullptr ? nullptr : *memory + offset, done, piece));
      done += piece;
      offset = 0;
    }
    return {};
  }

  std::span<const ibv_sge> entries_;
  const KeyTable& keys_;
  Accessor who_;
};

}  // namespace softhca::transport
