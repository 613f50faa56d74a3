#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "core/device/profile.hpp"
#include "runtime/progress/device_shard.hpp"

namespace softhca::runtime {

/// A device's shards, one for each that a QP number can name, and the ports that they stand behind.
struct DeviceShards {
  DeviceShard& operator[](adapter::ShardIndex index) const { return *shards[index]; }

  const Ports& ports;
  std::array<std::unique_ptr<DeviceShard>, adapter::kShardCount> shards;
};

/// The shards of all the devices of a process: which has a QP number, and which need serving.
class ShardTable {
 public:
  void assign(adapter::Block block, const DeviceShards& device) { owners_[block] = &device; }
  /// Null for a block of another process.
  const DeviceShards* owner_of(Qpn qp) const {
    return owners_[adapter::block_of(qp)].load(std::memory_order_acquire);
  }

  /// Only shards that have been put to use are ever visited.
  DeviceShard& use(DeviceShard& shard) {
    if (shard.is_in_use()) return shard;
    const std::scoped_lock lock{adding_};
    if (shard.is_in_use()) return shard;
    used_[used_count_] = &shard;
    ++used_count_;
    shard.mark_in_use();
    return shard;
  }

  template <typename Action>
  void for_each_used(Action action) const {
    const std::size_t count = used_count_.load(std::memory_order_acquire);
    for (DeviceShard* shard : std::span{used_}.first(count)) action(*shard);
  }

 private:
  std::array<std::atomic<const DeviceShards*>, adapter::kBlockCount> owners_{};
  std::mutex adding_;
  std::array<DeviceShard*, std::size_t{adapter::kMostDevices} * adapter::kShardCount> used_{};
  std::atomic<std::size_t> used_count_ = 0;
};

}  // namespace softhca::runtime
