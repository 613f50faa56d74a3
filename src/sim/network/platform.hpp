#pragma once

#include "core/device/platform.hpp"
#include "sim/network/frame.hpp"

namespace softhca::sim {

/// What the firmware finds on every simulated machine: one thread, memory that stays where it is,
/// and one address.
class Platform : public adapter::Platform {
 public:
  Platform(std::uint32_t index, std::uint32_t mtu) : index_{index}, mtu_{mtu} {}

  std::uint32_t index() const { return index_; }
  Gid address() const { return address_of(index_); }
  std::uint32_t mtu() const { return mtu_; }

  void unlock_shard(adapter::ShardIndex /*index*/) override {}
  void join_shards(adapter::ShardIndex /*a*/, adapter::ShardIndex /*b*/) override {}
  /// Memory at address 0 reads as zeroes, and discards what is written.
  std::unique_ptr<transport::Region> pin(std::uintptr_t start, std::uint64_t /*length*/,
                                         bool /*writable*/) override {
    if (start == 0) return std::make_unique<transport::NullRegion>();
    return std::make_unique<transport::Region>(start);
  }
  std::optional<Gid> gid(PortNumber /*port*/, std::uint32_t /*index*/) override {
    return address();
  }
  std::uint32_t port_mtu(PortNumber /*port*/) override { return mtu_; }
  void expect_datagrams() override {}
  Result<> join_group(const Gid& /*group*/, Qpn /*member*/) override { return {}; }
  void leave_group(const Gid& /*group*/, Qpn /*member*/) override {}

 private:
  std::uint32_t index_;
  std::uint32_t mtu_;
};

}  // namespace softhca::sim
