#pragma once

#include "adapter/firmware.hpp"
#include "host/data_path.hpp"
#include "host/no_cancel.hpp"
#include "host/port.hpp"

namespace softhca::host {

class ConnectionService;
class Memberships;
class XrcReceivers;

/// One adapter on a real host: its firmware, and everything that the firmware stands on.
///
/// Making one starts nothing. The thread and the sockets come with the first queue pair, and stay
/// until the process ends, so a device is never destroyed.
class Device final : private adapter::Platform {
 public:
  Device(Settings settings, adapter::Profile profile);
  ~Device() override;

  const Settings& settings() const { return settings_; }
  const adapter::Profile& profile() const { return firmware_.profile(); }
  Log& log() { return log_; }
  Port& port() { return port_; }
  DataPath& data_path() { return data_path_; }
  EventLoop& loop() { return loop_; }

  /// Starts what rdma_cm needs, which may come before any queue pair.
  Result<> start_connections();
  ConnectionService& connections() { return *connections_; }
  Switchboard& switchboard() { return switchboard_; }
  /// The first call makes this process answer the others of its XRC domains.
  XrcReceivers& xrc();

  /// Every control verb passes through here.
  template <typename Command>
  auto execute(adapter::Session session, const Command& command) {
    const NoCancel guard;
    const std::scoped_lock lock{commands_};
    guard_this_thread();
    auto result = firmware_.run(session, command);
    finish_command(adapter::command::code_of(command), result ? nullptr : &result.error());
    return result;
  }

  /// The sums over all lanes.
  transport::Counters counters();

  /// Sends the acknowledgements that were being held back, and finishes the log.
  void prepare_for_exit();

  /// In a forked child, the parent's device has no thread, no sockets and no rings.
  void mark_inherited() { is_inherited_ = true; }
  bool is_inherited() const { return is_inherited_; }

 private:
  transport::Shard& lock_shard(adapter::ShardIndex index) override;
  void unlock_shard(adapter::ShardIndex index) override;
  void join_shards(adapter::ShardIndex a, adapter::ShardIndex b) override;
  Result<adapter::Block> claim_block() override;
  bool is_accessible(std::uintptr_t address, std::uint64_t length, bool writable) override;
  std::optional<Gid> gid(std::uint32_t index) override;
  std::uint32_t port_mtu() override { return port_.mtu(); }
  void expect_datagrams() override;
  Result<> join_group(const Gid& group, Qpn member) override;
  void leave_group(const Gid& group, Qpn member) override;

  Result<> start();
  void finish_command(adapter::CommandCode code, const Refusal* refusal);
  void accept_ring(const Switchboard::Message& message);

  bool is_inherited_ = false;
  Settings settings_;
  Log log_{settings_};
  Port port_{settings_};
  EventLoop loop_;
  Switchboard switchboard_{settings_, loop_};
  Surroundings surroundings_{settings_, log_, port_, switchboard_, network_};
  transport::KeyTable keys_{random_number()};
  Lanes lanes_{surroundings_, keys_};
  Network network_{surroundings_, loop_, lanes_};
  ProgressThread progress_{loop_, lanes_, network_};
  DataPath data_path_{lanes_, network_, progress_};

  std::once_flag xrc_once_;
  std::unique_ptr<XrcReceivers> xrc_;
  std::unique_ptr<ConnectionService> connections_;
  std::unique_ptr<Memberships> memberships_;

  /// Taken before any lane's lock. It guards the rest.
  std::mutex commands_;
  bool has_started_ = false;
  /// Claimed as the process's name for rdma_cm, and not yet given to the firmware.
  std::optional<adapter::Block> spare_block_;
  std::uint16_t next_token_ = 0;
  adapter::Firmware firmware_;
};

}  // namespace softhca::host
