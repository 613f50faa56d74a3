#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

namespace softhca {

/// Rows of sums to which the processes of one user add, and which outlast them.
///
/// They are in a System V segment, which needs no writable directory and is gone after a reboot. It
/// has a fixed size, so a row that has long been unused gives way to a new one.
class SharedTotals {
 public:
  static constexpr std::size_t kRowSize = 30;
  using Row = std::span<std::atomic<std::uint64_t>>;

  enum class Opening : std::uint8_t { kExisting, kCreate };

  /// Each network namespace has its own row of a name.
  SharedTotals(std::string_view name, Opening opening);
  SharedTotals(const SharedTotals&) = delete;
  SharedTotals& operator=(const SharedTotals&) = delete;
  ~SharedTotals();

  /// Empty if there is none, or the host forbids such memory.
  Row row() const { return row_; }

 private:
  void* segment_;
  Row row_;
};

}  // namespace softhca
