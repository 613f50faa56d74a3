// A QP number says where its queue pair lives, so a sender needs no directory:
//
//     | block: 10 bits | shard: 3 bits | index: 11 bits |
//
// A block belongs to one process of a host.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "core/base/numbers.hpp"

namespace softhca::adapter {

using Block = std::uint32_t;
using ShardIndex = std::uint32_t;

inline constexpr unsigned kShardShift = 11;
inline constexpr unsigned kBlockShift = 14;
inline constexpr ShardIndex kShardCount = 1 << (kBlockShift - kShardShift);
inline constexpr Block kBlockCount = 1 << (24 - kBlockShift);

constexpr Block block_of(Qpn qp) { return qp.value() >> kBlockShift; }
constexpr ShardIndex shard_of(Qpn qp) { return (qp.value() >> kShardShift) % kShardCount; }
constexpr Qpn first_qpn(Block block, ShardIndex shard) {
  return Qpn{block << kBlockShift | shard << kShardShift};
}

/// Hands out the numbers of the blocks that it is given. A number is reused as late as possible,
/// so that packets for a destroyed queue pair do not reach its successor.
class QpNumbers {
 public:
  void add_block(Block block) { blocks_.push_back(block); }
  /// Nothing if another block is needed.
  std::optional<Qpn> next(ShardIndex shard) const;
  /// Puts the number that next() gave in use.
  void take(Qpn qp);
  void give_back(Qpn qp);
  /// How many numbers of each shard are in use.
  const std::array<std::uint32_t, kShardCount>& loads() const { return loads_; }

 private:
  std::vector<Block> blocks_;
  std::array<std::uint32_t, kShardCount> issued_{};
  std::array<std::uint32_t, kShardCount> loads_{};
  std::array<std::deque<Qpn>, kShardCount> freed_;
};

}  // namespace softhca::adapter
