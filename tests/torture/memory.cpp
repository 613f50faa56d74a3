#include "torture/memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "torture/report.hpp"

namespace softhca::torture {
namespace {

constexpr std::uint8_t kBlank = 0xee;
constexpr std::size_t kMargin = 16;

bool is_blank(Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == kBlank && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

bool is_same(Bytes found, Bytes due) { return std::equal(due.begin(), due.end(), found.begin()); }

bool is_part_of(Bytes found, Bytes due) {
  // Packets land whole, so few blocks need a look at each byte.
  constexpr std::size_t kBlock = 128;
  const auto is_allowed = [](auto is, auto should) { return is == kBlank || is == should; };
  for (std::size_t at = 0; at < found.size(); at += kBlock) {
    const Bytes block = found.subspan(at, std::min(kBlock, found.size() - at));
    const Bytes share = due.subspan(at, block.size());
    if (!is_blank(block) && !is_same(block, share) && !std::ranges::equal(block, share, is_allowed))
      return false;
  }
  return true;
}

}  // namespace

Data random_data(std::size_t size, Dice& dice) {
  Data data(size + 7);
  std::uint64_t word = dice.bits();
  for (std::uint8_t *at = data.data(), *end = at + size; at < end; at += 8) {
    word += 0x9e3779b97f4a7c15;
    std::memcpy(at, &word, 8);
  }
  data.resize(size);
  return data;
}

Arena::Arena(std::size_t index) {
  // Fresh pages for each seed would take a sixth of its time.
  alignas(8) static std::array<std::array<std::uint8_t, kSize>, kMost> memories;
  bytes_ = memories.at(index).data();
}

MutableBytes Arena::take(std::size_t size, std::size_t skew) {
  const std::size_t start = used_ + kMargin + skew;
  const std::size_t end = (start + size + kMargin + 7) / 8 * 8;
  TORTURE_EXPECT(end <= kSize, "the test has used up its memory");
  std::memset(&bytes_[used_], kBlank, end - used_);
  used_ = end;
  return {&bytes_[start], size};
}

void Arena::expect_blank() const {
  const Bytes used{bytes_, used_};
  TORTURE_EXPECT(is_blank(used), "byte {} of a memory changed when no request had the right to it",
                 std::ranges::find_if(used, [](auto b) { return b != kBlank; }) - used.begin());
}

Buffer::Buffer(Arena& arena, std::size_t size, std::size_t most_pieces, Dice& dice) : size_{size} {
  pieces_.reserve(most_pieces);
  for (std::size_t left = dice.between(1, most_pieces); size != 0; --left) {
    const std::size_t piece = left == 1 ? size : dice.between(1, size);
    pieces_.push_back(arena.take(piece, dice.below(8)));
    size -= piece;
  }
  if (pieces_.empty()) return;
  address_ = reinterpret_cast<std::uint64_t>(pieces_.front().data());
  extent_ = pieces_.back().data() + pieces_.back().size() - pieces_.front().data();
}

Buffer::Buffer(Arena& arena)
    : pieces_{arena.take(8, 0)},
      size_{8},
      address_{reinterpret_cast<std::uint64_t>(pieces_[0].data())},
      extent_{8} {}

Buffer::~Buffer() {
  if (!is_revoked()) release();
}

void Buffer::release() {
  if (deregister_) std::exchange(deregister_, nullptr)();
  for (const MutableBytes piece : pieces_) std::memset(piece.data(), kBlank, piece.size());
}

void Buffer::revoke() {
  std::exchange(deregister_, nullptr)();
  last_contents_ = contents();
  release();
}

void Buffer::fill(Bytes data) {
  for (const MutableBytes piece : pieces_) {
    std::memcpy(piece.data(), data.data(), piece.size());
    data = data.subspan(piece.size());
  }
}

Data Buffer::contents() const {
  if (last_contents_) return *last_contents_;
  Data all;
  all.reserve(size_);
  for (const MutableBytes piece : pieces_) {
    all.insert(all.end(), piece.data(), piece.data() + piece.size());
  }
  return all;
}

template <typename Agrees>
bool Buffer::compare(Bytes data, Agrees agrees) const {
  const auto next_agrees = [&](Bytes piece) {
    const Bytes due = data.first(std::min(piece.size(), data.size()));
    data = data.subspan(due.size());
    return agrees(piece.first(due.size()), due) && is_blank(piece.subspan(due.size()));
  };
  return last_contents_ ? next_agrees(*last_contents_) : std::ranges::all_of(pieces_, next_agrees);
}

bool Buffer::holds(Bytes data) const { return data.size() <= size_ && compare(data, is_same); }

bool Buffer::holds_part_of(Bytes data) const { return compare(data, is_part_of); }

}  // namespace softhca::torture
