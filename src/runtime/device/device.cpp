#include "runtime/device/device.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "core/device/verb_checks.hpp"
#include "core/faults/queue_faults.hpp"
#include "runtime/observe/process_chooser.hpp"

namespace softhca::runtime {

using adapter::FaultAction;
using adapter::FaultRule;

Device::Device(Owner& owner, const Settings& settings, adapter::Profile profile, Log& log,
               Capture& capture, EventLoop& loop, HostNetwork& network, Directory& directory,
               UdpReceiver& udp, ProgressThread& progress)
    : owner_{owner},
      log_{log},
      directory_{directory},
      progress_{progress},
      settings_{settings},
      faults_{settings_, profile.device(), log, loop.add_alarm([this] { carry_out_faults(); })},
      ports_{settings_,         profile, network,
             directory.names(), faults_, loop.add_alarm([this] { follow_ports(); })},
      driver_{profile, log, faults_},
      keys_{repeatable_number(settings_, "keys of " + profile.device().name)},
      routers_{make_routers(udp)},
      shards_{make_shards(capture)},
      data_path_{shards_, udp, progress},
      host_counters_{directory.names(), profile.device().name},
      memberships_{shards_, directory.groups(), udp, settings_.port, loop, log},
      platform_{shards_,
                routers_,
                memberships_,
                directory,
                udp,
                progress,
                [this] { return owner_.start_serving(*this); }},
      firmware_{std::move(profile), platform_, keys_} {}

Routers Device::make_routers(UdpReceiver& udp) const {
  Routers made;
  for (const auto& each : ports()) {
    made.push_back(std::make_unique<Router>(settings_, *each, directory_, udp, log_));
  }
  return made;
}

DeviceShards Device::make_shards(Capture& capture) {
  DeviceShards made{ports()};
  for (adapter::ShardIndex index = 0; index < adapter::kShardCount; ++index) {
    made.shards[index] = std::make_unique<DeviceShard>(
        index, settings_, keys_, routers_, faults_, capture, log_, [this] { progress_.unpark(); });
  }
  return made;
}

Result<> Device::ensure_process_is_named() {
  const std::scoped_lock lock{commands_};
  return directory_.first_block() == 0 ? platform_.reserve_block() : Result<>{};
}

transport::Counters Device::counters(PortNumber number) {
  transport::Counters sum = port(number).discards();
  for (const auto& shard : shards_.shards) {
    if (!shard->is_in_use()) continue;
    const std::scoped_lock lock{*shard};
    sum += shard->core().counters(number);
  }
  return sum;
}

transport::Counters Device::counters() {
  transport::Counters sum;
  for (const auto& each : ports()) sum += counters(each->number());
  return sum;
}

transport::Counters Device::host_counters(PortNumber number) {
  const NoCancel guard;
  return host_counters_.read(number, counters(number));
}

void Device::publish_counters() {
  for (const auto& each : ports()) host_counters_.publish(each->number(), counters(each->number()));
}

Gid Device::destination_of(const ibv_ah_attr& address) {
  return adapter::resolve_path(address, profile(), platform_).value_or(wire::Path{}).destination;
}

/// Joining the UDP port and asking for a neighbour can take seconds, for which other commands and
/// the progress thread must not wait. The command finds them done, or meets the same failure at
/// once.
void Device::open_network_for(const adapter::command::ModifyQp& command) {
  const ibv_qp_attr& wanted = command.attributes;
  if ((command.mask & IBV_QP_STATE) == 0 || wanted.qp_state != IBV_QPS_RTR) return;
  std::unique_lock lock{commands_};
  const auto& all = firmware_.queue_pairs().all();
  const auto found = all.find(command.handle);
  if (found == all.end()) return;
  const bool is_datagram = found->second->qp->type() == IBV_QPT_UD;
  const PortNumber number = found->second->qp->context().port();
  lock.unlock();
  if (is_datagram) return platform_.expect_datagrams();
  if ((command.mask & IBV_QP_AV) == 0) return;
  if (const auto path = adapter::resolve_path(wanted.ah_attr, profile(), platform_)) {
    router(number).expect_peer(path->destination);
    router(path->port).await_path(*path);
  }
}

void Device::open_network_for(const adapter::command::CreateAddress& command) {
  if (const auto path = adapter::resolve_path(command.attributes, profile(), platform_)) {
    router(path->port).await_path(*path);
  }
}

Device* owner_of(const Devices& devices, Qpn qp) {
  const auto found = std::ranges::find_if(devices, [&](auto& device) { return device->owns(qp); });
  return found != devices.end() ? found->get() : nullptr;
}

// ---- Contexts ----

Result<adapter::ContextId> Device::open(EventHandler on_event) {
  const NoCancel guard;
  if (faults_.has_due_rules()) {
    carry_out_faults();
  } else {
    // The progress thread may have taken the rule for a failure, and still be carrying it out.
    const std::scoped_lock wait_for_it{commands_};
  }
  if (faults_.is_removed()) return refuse(ENODEV, refusal::DeviceGone{true});
  // What happened to the ports before now is no event for the new context.
  refresh_ports();
  follow_ports();
  faults_.begin();
  if (faults_.is_removed()) {
    // The cluster's rules had taken it away already. With a control socket it hears of its return.
    (void)owner_.start_serving(*this);
    follow_faults();
    return refuse(ENODEV, refusal::DeviceGone{true});
  }
  const auto incarnation = driver_.attach();
  SOFTHCA_TRY(incarnation);
  const auto context = execute({}, adapter::command::OpenContext{});
  if (!context) {
    driver_.detach(*incarnation);
    return context;
  }

  std::unique_lock lock{commands_};
  contexts_[*context] = {*incarnation, std::move(on_event)};
  lock.unlock();
  // With no thread the device can still be queried. What needs one will report the failure.
  (void)owner_.start_serving(*this);
  follow_faults();
  return context;
}

Result<> Device::close(adapter::ContextId context) {
  const NoCancel guard;
  SOFTHCA_TRY(execute(context, adapter::command::CloseContext{}));
  std::unique_lock lock{commands_};
  const auto closed = contexts_.extract(context);
  lock.unlock();
  if (closed) driver_.detach(closed.mapped().incarnation);
  publish_counters();
  return {};
}

bool Device::may_give(adapter::ContextId context, adapter::CommandCode command) const {
  const auto found = contexts_.find(context);
  const bool is_dead =
      found != contexts_.end() && found->second.incarnation != driver_.incarnation();
  return !is_dead || adapter::outlives_device(command.name);
}

void Device::announce(const ibv_async_event& event) const {
  for (const auto& [id, context] : contexts_) {
    if (context.incarnation == driver_.incarnation()) context.on_event(event);
  }
}

// ---- Ports ----

void Device::follow_ports() {
  std::unique_lock lock{commands_};
  for_each_used_shard(&DeviceShard::forget_routes);
  const std::vector<DevicePorts::Change> changes = announce_port_changes();
  lock.unlock();
  for (const auto& [changed, what] : changes) owner_.on_port_change(*this, *changed, what);
}

std::vector<DevicePorts::Change> Device::announce_port_changes() {
  std::vector<DevicePorts::Change> changes = ports_.take_changes();
  if (faults_.disturbs_packets() && !changes.empty()) for_each_used_shard(&DeviceShard::update_tap);
  for (const auto& [changed, what] : changes) {
    if (what.is_state_new) announce_state(*changed);
    if (what.has_new_gids) announce({{.port_num = changed->number()}, IBV_EVENT_GID_CHANGE});
    if (what.has_new_ipv4 && profile().device().is_infiniband()) {
      announce({{.port_num = changed->number()}, IBV_EVENT_LID_CHANGE});
    }
  }
  return changes;
}

void Device::for_each_used_shard(void (DeviceShard::*action)()) {
  for (const auto& shard : shards_.shards) {
    if (!shard->is_in_use()) continue;
    guard_this_thread();
    const std::scoped_lock lock{*shard};
    std::invoke(action, *shard);
  }
  progress_.unpark();
}

void Device::announce_state(const Port& changed) {
  std::string state = "up again";
  if (changed.is_down()) {
    state = faults_.is_in_force(FaultAction::kHostDown) ? "down, by the fault rule host-down"
            : changed.has_link()                        ? "down, by the fault rule port-down"
                                 : fmt::format("down, as {} is", changed.interface());
  }
  const std::string text = fmt::format(
      "{}: {} is {}", profile().device().name,
      ports().size() == 1 ? "the port" : fmt::format("port {}", changed.number()), state);
  // A port with no netdev goes on working without its interface.
  faults_.disturbs_packets() ? log_.tell(text) : log_.trace(text);
  announce({{.port_num = changed.number()},
            changed.is_down() ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
}

// ---- Fault rules ----

void Device::add_fault(FaultRule rule) {
  std::unique_lock lock{commands_};
  faults_.add(std::move(rule));
  apply_new_faults();
  lock.unlock();
  carry_out_faults();
}

void Device::follow_faults() {
  std::unique_lock lock{commands_};
  if (faults_.follow_cluster()) apply_new_faults();
  lock.unlock();
  carry_out_faults();
}

void Device::apply_new_faults() {
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    faults_.note_qp(handle, object->qp->number());
  }
  for (const auto& shard : shards_.shards) {
    const std::scoped_lock shard_lock{*shard};
    shard->update_tap();
  }
  progress_.wake();
}

void Device::remove_faults(const std::function<bool(const FaultRule&)>& is_unwanted,
                           PortSet ports) {
  faults_.remove_if(is_unwanted);
  ports_.clear_outages(ports);
  follow_ports();
  carry_out_faults();
}

void Device::carry_out_faults() {
  if (!faults_.watches_requests()) return;
  const PortSet ports_with_ids =
      faults_.awaits(FaultAction::kAddrChange) ? owner_.ports_with_cm_ids(*this) : PortSet{};
  std::unique_lock lock{commands_};
  guard_this_thread();
  const std::vector<FaultRule> due =
      take_due_rules(faults_, firmware_, platform_, !contexts_.empty(), ports_with_ids);
  const auto is_news = [](const FaultRule& rule) { return rule.is_shared && !rule.is_follower; };
  if (std::ranges::any_of(due, is_news)) faults_.tell_followers();
  const std::vector<DevicePorts::Change> changes = announce_port_changes();
  for (const FaultRule& rule : due) carry_out(rule);
  lock.unlock();
  for (const auto& [changed, what] : changes) owner_.on_port_change(*this, *changed, what);
  for (const FaultRule& rule : due) {
    if (rule.action == FaultAction::kAddrChange) owner_.on_address_change(*this, rule.ports());
    if (rule.action == FaultAction::kDeviceRemoval) owner_.on_removed(*this);
  }
}

void Device::carry_out(const FaultRule& rule) {
  if (rule.fails_device()) return fail_device(rule);
  if (rule.action == FaultAction::kQpError || rule.action == FaultAction::kCqError) {
    return fail_queue_pairs(rule, firmware_, platform_);
  }
  if (rule.action != FaultAction::kGidChange) return;
  for (const auto& each : ports()) {
    if (!rule.ports().contains(each->number())) continue;
    announce({{.port_num = each->number()}, IBV_EVENT_GID_CHANGE});
  }
}

void Device::fail_device(const FaultRule& rule) {
  log_.tell(fmt::format("{}: event DEVICE_FATAL, by the fault rule {}; all work is flushed",
                        profile().device().name, quote_word(rule.text)));
  fail_queue_pairs(rule, firmware_, platform_);
  announce({{}, IBV_EVENT_DEVICE_FATAL});
  driver_.note_failure();
}

}  // namespace softhca::runtime
