#pragma once

#include <array>
#include <cassert>
#include <cstddef>

#include "core/memory/key_table.hpp"

namespace softhca::transport {

/// The keys that a shard has used lately, and where their memory is. Adapters keep such a part of
/// their table on the chip. It holds only regions whose pages are where the program registered
/// them.
class KeyCache {
 public:
  /// If the key is here and allows `access`, returns `action(address of the first byte)`.
  template <typename Action>
  bool use(const Access& access, Action action) {
    assert(access.length <= INT64_MAX);
    const Entry& entry = entry_for(access.key);
    if (entry.key != access.key || entry.domain != access.who.domain ||
        (access.rights & ~entry.access) != 0) [[unlikely]]
      return false;
    const std::uint64_t offset = access.address - entry.start;
    if (offset > INT64_MAX || offset + access.length > entry.length) [[unlikely]]
      return false;
    return action(reinterpret_cast<std::uint8_t*>(entry.memory + offset));
  }

  /// `grant` is that of a region.
  void add(Key key, const Grant& grant) {
    const bool wraps = grant.start + grant.length < grant.start;
    if (wraps || !grant.region->is_in_place()) return;
    entry_for(key) = {key,         grant.domain, grant.access,
                      grant.start, grant.length, grant.region->address()};
  }
  void clear() { entries_.fill({}); }

 private:
  static constexpr std::uint32_t kEntries = 32;

  struct alignas(64) Entry {
    Key key;
    PdId domain{};
    std::uint32_t access = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::uintptr_t memory = 0;
  };

  /// Regions that were registered one after another never share a place.
  Entry& entry_for(Key key) {
    // This is key.index() % kEntries, in a form that takes one shift and not two.
    const std::uint32_t offset =
        key.value() / (256 / sizeof(Entry)) & (sizeof entries_ - sizeof(Entry));
    return *reinterpret_cast<Entry*>(reinterpret_cast<std::byte*>(entries_.data()) + offset);
  }

  std::array<Entry, kEntries> entries_{};
};

}  // namespace softhca::transport
