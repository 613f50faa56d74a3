#pragma once

#include "core/cm/manager.hpp"
#include "os/clock.hpp"
#include "os/no_cancel.hpp"
#include "runtime/cm/cm_environment.hpp"
#include "runtime/cm/cm_router.hpp"
#include "runtime/cm/cm_tap.hpp"
#include "runtime/cm/management_qp.hpp"
#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// Runs the process's connection manager (CM), and hands it the program's calls, what arrives and
/// the time. The program's calls run on its own threads, and the rest on the progress thread.
///
/// Even a process that never uses rdma_cm serves once it has the UDP port open: it may be the only
/// one left to answer for its host.
class ConnectionService {
 public:
  ConnectionService(const Settings& settings, Log& log, Capture& capture, EventLoop& loop,
                    Directory& directory, UdpReceiver& udp, const Devices& devices,
                    HostNetwork& network);

  /// Needs a claimed block. Later calls do nothing.
  Result<> start();

  /// Calls `action(manager, now)` under the lock, and sends what it gave rise to. Needs start().
  template <typename Action>
  void run(Action action) {
    const NoCancel guard;
    const std::scoped_lock lock{mutex_};
    const Instant time = now();
    action(running_->manager, time);
    settle(time);
  }

  /// Takes what has come for QP 1.
  void receive(const Datagrams& datagrams);

  // These do nothing before start().
  void for_each_id(const std::function<void(const cm::Id&)>& action);
  void report_removal(const Device& device);
  void report_lost_address(const Device& device, const Port& port, const Gid& address);
  PortSet ports_with_ids(const Device& device);
  /// Gives ADDR_CHANGE to every id on those ports, as Linux does when a bond fails over.
  void report_address_change(const Device& device, PortSet ports);

  /// Disconnects, as a kernel would for a process that exits.
  void prepare_for_exit();

 private:
  struct Running {
    Running(ConnectionService& service, const LockTable& claims, cm::Owner owner);

    CmEnvironment environment;
    cm::Manager manager;
    CmRouter router;
  };

  template <typename Action>
  void serve(Action action);
  void take_envelope(const Directory::Frame& frame);
  void take_hang_up(const PeerChannel& channel);
  void take_bounce(const cm::Packet& packet, const Cause& cause);
  void take_damaged(const Datagrams& datagrams, Bytes bytes);
  void take_alarm();

  /// Sends what the manager has made, and sets the alarm.
  void settle(Instant time);

  const Settings& settings_;
  Log& log_;
  Directory& directory_;
  UdpReceiver& udp_;
  CmPorts ports_;
  ManagementQp management_qp_;
  /// Only the progress thread uses it.
  bool has_seen_translation_ = false;
  EventLoop::Alarm& alarm_;

  /// Guards the rest. Taken before the network is opened, and never with a shard locked.
  std::mutex mutex_;
  std::unique_ptr<Running> running_;
  CmTap tap_;
  Instant alarm_time_ = kNever;
};

}  // namespace softhca::runtime
