// The model of memory. All of it is blank, but for the buffers of requests that are under way. No
// place is used twice and a buffer is blanked when it is done with, so a stray, late or repeated
// write leaves a mark, and a late read brings wrong bytes.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/base/bytes.hpp"
#include "torture/dice.hpp"

namespace softhca::torture {

using Data = std::vector<std::uint8_t>;

Data random_data(std::size_t size, Dice& dice);

/// The memory of one process.
class Arena {
 public:
  static constexpr std::size_t kSize = 32 << 20;
  static constexpr std::size_t kMost = 3;

  /// `index` is below kMost, and no other arena has it at the time.
  explicit Arena(std::size_t index);

  std::uint64_t address() const { return reinterpret_cast<std::uint64_t>(bytes_); }
  /// Blank memory with a margin on both sides, `skew` bytes past a multiple of 8.
  MutableBytes take(std::size_t size, std::size_t skew);
  /// Call once no buffer is left.
  void expect_blank() const;

 private:
  std::uint8_t* bytes_;
  std::size_t used_ = 0;
};

/// A run of bytes that lies in one or more pieces.
class Buffer {
 public:
  /// In up to `most_pieces`, none of them empty, at any alignment.
  Buffer(Arena& arena, std::size_t size, std::size_t most_pieces, Dice& dice);
  /// An aligned word.
  explicit Buffer(Arena& arena);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  const std::vector<MutableBytes>& pieces() const { return pieces_; }
  /// From the first piece's start to the last one's end.
  std::uint64_t address() const { return address_; }
  std::uint64_t extent() const { return extent_; }

  void fill(Bytes data);
  Data contents() const;
  /// Whether it starts with `data`, and the rest is blank.
  bool holds(Bytes data) const;
  /// Whether each byte is blank or as in `data`.
  bool holds_part_of(Bytes data) const;

  /// Gives the buffer a memory region of its own, which `deregister` ends.
  void own_region(std::function<void()> deregister) { deregister_ = std::move(deregister); }
  bool owns_region() const { return deregister_ != nullptr; }
  /// Deregisters that region. contents() stays as it is now, while the memory is blanked.
  void revoke();
  bool is_revoked() const { return last_contents_.has_value(); }

 private:
  void release();
  /// Whether `agrees` accepts each piece beside its share of `data`, and the rest is blank.
  template <typename Agrees>
  bool compare(Bytes data, Agrees agrees) const;

  std::vector<MutableBytes> pieces_;
  std::size_t size_ = 0;
  std::uint64_t address_ = 0;
  std::uint64_t extent_ = 0;
  std::function<void()> deregister_;
  std::optional<Data> last_contents_;
};

}  // namespace softhca::torture
