#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace softhca {

inline std::uintptr_t page_size() { return getpagesize(); }
inline std::uintptr_t round_up_to_page(std::uintptr_t address) {
  return (address + page_size() - 1) & -page_size();
}

/// Whole pages, from `start` up to but not including `end`.
struct PageRange {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;

  /// The pages that these bytes touch. Empty if the bytes wrap around the address space.
  static PageRange around(std::uintptr_t address, std::uint64_t length) {
    const std::uintptr_t end = round_up_to_page(address + length);
    if (length == 0 || length > ~address || end == 0) return {};
    return {address & -page_size(), end};
  }

  bool empty() const { return end <= start; }
  std::uint64_t size() const { return end - start; }
  PageRange within(PageRange other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

}  // namespace softhca
