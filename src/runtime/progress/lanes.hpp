#pragma once

#include <array>
#include <bit>

#include "runtime/progress/lane.hpp"

namespace softhca::runtime {

/// A device's lanes, one for each shard that a QP number can name.
class Lanes {
 public:
  Lanes(const Surroundings& surroundings, transport::KeyTable& keys) {
    for (auto& lane : lanes_) lane = std::make_unique<Lane>(surroundings, keys);
  }

  Lane& operator[](adapter::ShardIndex index) const { return *lanes_[index]; }

  /// Only lanes that have been put to use are ever visited.
  Lane& use(adapter::ShardIndex index) {
    used_ |= 1U << index;
    return *lanes_[index];
  }

  template <typename Action>
  void for_each_used(Action action) const {
    for (unsigned rest = used_.load(std::memory_order_relaxed); rest != 0; rest &= rest - 1) {
      action(*lanes_[std::countr_zero(rest)]);
    }
  }

 private:
  std::array<std::unique_ptr<Lane>, adapter::kShardCount> lanes_;
  std::atomic<unsigned> used_ = 0;
};

}  // namespace softhca::runtime
