#pragma once

#include <nlohmann/json_fwd.hpp>

#include "core/device/firmware.hpp"
#include "os/clock.hpp"
#include "os/control_socket.hpp"
#include "os/no_cancel.hpp"
#include "os/random.hpp"
#include "runtime/device/driver.hpp"
#include "runtime/memory/pin_table.hpp"
#include "runtime/observe/capture.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/progress/data_path.hpp"

namespace softhca::runtime {

class ConnectionService;
class Memberships;
class XrcReceivers;

/// One adapter on a real host: its firmware, and everything that the firmware stands on.
///
/// Making one starts nothing. The thread and the sockets come once it has been opened, and stay
/// until the process ends, so a device is never destroyed.
class Device final : private adapter::Platform {
 public:
  Device(Settings settings, adapter::Profile profile);
  ~Device() override;

  const Settings& settings() const { return settings_; }
  const adapter::Profile& profile() const { return firmware_.profile(); }
  Log& log() { return log_; }
  Faults& faults() { return faults_; }
  Port& port() { return port_; }
  DataPath& data_path() { return data_path_; }
  EventLoop& loop() { return loop_; }

  /// Starts what rdma_cm needs, which may come before any queue pair.
  Result<> start_connections();
  ConnectionService& connections() { return *connections_; }
  Directory& directory() { return directory_; }
  /// The first call makes this process answer the others of its XRC domains.
  XrcReceivers& xrc();

  /// Hears of the events of the device and its ports, until close().
  using EventHandler = std::function<void(const ibv_async_event&)>;
  /// For a context. The first brings the adapter up, and the last to close takes it down.
  Result<adapter::ContextId> open(EventHandler on_event);
  Result<> close(adapter::ContextId context_id);

  /// Every control verb passes through here.
  template <typename Command>
  auto execute(adapter::ContextId context_id, const Command& command)
      -> decltype(std::declval<adapter::Firmware&>().run(context_id, command)) {
    const NoCancel guard;
    if (faults_.has_due_rules()) carry_out_faults();
    const auto ticket = driver_.post(adapter::command::code_of(command), qp_ordinal_of(command));
    SOFTHCA_TRY(ticket);
    const std::scoped_lock lock{commands_};
    SOFTHCA_TRY(check_alive(context_id, *ticket));
    guard_this_thread();
    auto result = firmware_.run(context_id, command);
    driver_.finish(*ticket, result ? nullptr : &result.error());
    if constexpr (std::is_same_v<Command, adapter::command::CreateQp>) {
      if (result) faults_.note_qp(result->handle, result->object->qp->number());
    }
    return result;
  }

  /// The sums over all lanes.
  transport::Counters counters();

  /// Sends the packets that fault rules are delaying, and finishes the log.
  void prepare_for_exit();
  /// Waits for the threads that have placed requests to acknowledge them. Takes no lock.
  void finish_acknowledging() const;

 private:
  struct ContextRecord {
    EventHandler on_event;
    std::uint32_t incarnation = 0;
  };

  /// Handles count up from 1, so that of a QP is its place in the order of creation.
  template <typename Command>
  static std::optional<std::uint32_t> qp_ordinal_of(const Command& command) {
    using namespace adapter::command;
    if constexpr (std::is_same_v<Command, ModifyQp> || std::is_same_v<Command, QueryQp> ||
                  std::is_same_v<Command, DestroyQp>) {
      return command.handle;
    }
    return std::nullopt;
  }

  transport::Shard& lock_shard(adapter::ShardIndex index) override;
  void unlock_shard(adapter::ShardIndex index) override;
  void join_shards(adapter::ShardIndex a, adapter::ShardIndex b) override;
  Result<adapter::Block> claim_block() override;
  std::unique_ptr<transport::Region> pin(std::uintptr_t address, std::uint64_t length,
                                         bool writable) override;
  std::optional<Gid> gid(std::uint32_t index) override;
  std::uint32_t port_mtu() override { return port_.mtu(); }
  Result<> prepare_link(adapter::ShardIndex index, const wire::Path& path, Qpn peer) override;
  void expect_datagrams() override;
  void clear_backlog() override;
  Result<> join_group(const Gid& group, Qpn member) override;
  void leave_group(const Gid& group, Qpn member) override;

  Result<> start();
  void accept_ring(const Directory::Message& message);

  // device_faults.cpp. The first two take `commands_`, and the rest need it.
  void add_fault(adapter::FaultRule rule);
  void carry_out_faults();
  Result<> check_alive(adapter::ContextId context_id, const Driver::Ticket& ticket);
  void announce(const ibv_async_event& event);
  void announce_port_state();
  void fail_queue_pairs(const adapter::FaultRule& rule);
  void fail_device(const adapter::FaultRule& rule);
  template <typename Action>
  void for_each_qp(Action action);

  // device_report.cpp
  std::string answer(std::string_view request, const ControlSocket::Foretell& foretell);
  nlohmann::ordered_json report_state();
  void report_objects(nlohmann::ordered_json& report);

  Settings settings_;
  Log log_{settings_};
  Port port_;
  EventLoop loop_;
  Directory directory_{settings_, loop_};
  Faults faults_;
  Capture capture_{settings_.capture_file, log_};
  Driver driver_;
  ControlSocket control_{loop_, std::bind_front(&Device::answer, this)};
  Instant made_ = now();
  Surroundings surroundings_{settings_, log_, port_, directory_, network_, faults_, capture_};
  PinTable& pins_ = PinTable::of_this_process();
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
  bool has_announced_port_down_ = false;
  std::map<adapter::ContextId, ContextRecord> contexts_;
  adapter::Firmware firmware_;
};

}  // namespace softhca::runtime
