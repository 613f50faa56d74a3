#pragma once

#include <map>
#include <vector>

#include "block/messages.hpp"

namespace softhca::block {

/// A write, a discard or a writing of zeroes, of any length.
struct Change {
  Operation operation = Operation::kWrite;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  /// Those of Io.
  std::uint32_t flags = 0;
  /// Empty unless it is a write.
  rtrs::Bytes data;

  /// What it does to a range of the disk that lies within its own.
  Change part(std::uint64_t start, std::uint64_t size) const {
    return {operation, start, size, flags,
            data.empty() ? data : data.subspan(start - offset, size)};
  }
};

/// The last change to each part of a disk. Extents never overlap, so they can be applied in any
/// order, and applying only some of them never brings back older data.
class ExtentMap {
 public:
  /// Copies the change's data.
  void record(const Change& change);
  void erase(std::uint64_t offset, std::uint64_t length);
  /// Notes that a later change to this range has failed, and so may or may not have happened.
  void mark_uncertain(std::uint64_t offset, std::uint64_t length);

  /// The number of changes that have been recorded.
  std::uint64_t sequence() const { return sequence_; }
  /// Erases what had been recorded when sequence() gave this number.
  void erase_through(std::uint64_t sequence);

  /// The bytes that the extents take.
  std::size_t memory() const { return memory_; }

  // The data of these stays valid until the map changes.
  std::vector<Change> changes() const;
  /// Those that say what a read must return.
  std::vector<Change> certain_changes() const;

 private:
  struct Extent {
    Operation operation;
    std::uint32_t flags;
    std::uint64_t length;
    std::uint64_t sequence;
    bool is_certain;
    std::vector<std::uint8_t> data;
  };
  using Extents = std::map<std::uint64_t, Extent>;

  /// Makes sure that no extent spans `offset`, and returns the first from there on.
  Extents::iterator split_at(std::uint64_t offset);
  Extents::iterator remove(Extents::iterator extent);
  std::vector<std::uint8_t> copy_of(rtrs::Bytes data);
  static Change change_of(const Extents::value_type& entry);

  Extents extents_;
  /// Buffers of the largest size. The allocator would give their pages back after each flush, and
  /// faulting them in again costs more than the copy.
  std::vector<std::vector<std::uint8_t>> spares_;
  std::uint64_t sequence_ = 0;
  std::size_t memory_ = 0;
};

}  // namespace softhca::block
