#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/memory/copier.hpp"
#include "core/memory/guarded_copy.hpp"

namespace softhca::transport {

/// A fetch-and-add, or with `compare` a compare-and-swap, on one aligned 8-byte word.
struct AtomicOperation {
  std::uint64_t operand = 0;
  std::optional<std::uint64_t> compare;

  /// Returns false if the word is not mapped for writing.
  [[nodiscard]] bool apply(std::uint8_t* memory, std::uint64_t& found) const {
    auto* word = reinterpret_cast<std::uint64_t*>(memory);
    return compare ? guarded_compare_swap(word, *compare, operand, found)
                   : guarded_fetch_add(word, operand, found);
  }
  std::uint64_t result_for(std::uint64_t found) const {
    if (!compare) return found + operand;
    return found == *compare ? operand : found;
  }
};

/// The memory of a region, addressed by offset. Only a DmaEngine reads or writes it, and only
/// within bounds. Each access returns false if the memory is not there.
///
/// This class follows the page tables, as a region with on-demand paging does. A platform derives
/// from it a region that keeps its pages.
class Region {
 public:
  explicit Region(std::uintptr_t address) : address_{address} {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  /// Where the first byte was when the program registered it.
  std::uintptr_t address() const { return address_; }
  /// Whether all its pages are still there. This changes only while the DMA engines are paused.
  bool is_in_place() const { return is_in_place_; }

  /// `copier` may be null.
  [[nodiscard]] bool read(std::uint64_t offset, MutableBytes into, Copier* copier) const {
    if (is_in_place_ && (copier != nullptr ? copier->copy(into, at(offset))
                                           : guarded_copy(into.data(), at(offset), into.size())))
        [[likely]]
      return true;
    return read_slow(offset, into);
  }
  [[nodiscard]] bool write(std::uint64_t offset, Bytes from) {
    if (is_in_place_ && guarded_copy(at(offset), from.data(), from.size())) [[likely]]
      return true;
    return write_slow(offset, from);
  }
  [[nodiscard]] bool apply(std::uint64_t offset, const AtomicOperation& operation,
                           std::uint64_t& found) {
    return (is_in_place_ && operation.apply(at(offset), found)) ||
           apply_slow(offset, operation, found);
  }

  /// Where the byte at `offset` is now, with as many of the next `length` as adjoin it. Empty if
  /// the region has no memory there.
  virtual MutableBytes extent_at(std::uint64_t offset, std::uint64_t length) const {
    return {at(offset), length};
  }

 protected:
  /// From now on every access takes the slow way.
  void mark_moved() { is_in_place_ = false; }

 private:
  std::uint8_t* at(std::uint64_t offset) const {
    return reinterpret_cast<std::uint8_t*>(address_ + offset);
  }

  // For memory that is not at its first address any more, or that faults there.
  virtual bool read_slow(std::uint64_t /*offset*/, MutableBytes /*into*/) const { return false; }
  virtual bool write_slow(std::uint64_t /*offset*/, Bytes /*from*/) { return false; }
  virtual bool apply_slow(std::uint64_t /*offset*/, const AtomicOperation& /*operation*/,
                          std::uint64_t& /*found*/) {
    return false;
  }

  std::uintptr_t address_;
  bool is_in_place_ = true;
};

/// Reads as zeroes, and discards what is written.
class NullRegion final : public Region {
 public:
  NullRegion() : Region{0} { mark_moved(); }

  MutableBytes extent_at(std::uint64_t /*offset*/, std::uint64_t /*length*/) const override {
    return {};
  }

 private:
  bool read_slow(std::uint64_t /*offset*/, MutableBytes into) const override {
    std::ranges::fill(into, 0);
    return true;
  }
  bool write_slow(std::uint64_t /*offset*/, Bytes /*from*/) override { return true; }
};

}  // namespace softhca::transport
