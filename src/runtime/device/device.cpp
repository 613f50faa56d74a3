#include "runtime/device/device.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca::runtime {

using adapter::FaultAction;
using adapter::FaultRule;

Device::Device(Owner& owner, Settings settings, adapter::Profile profile, Log& log,
               Capture& capture, EventLoop& loop, Directory& directory, UdpReceiver& udp,
               ProgressThread& progress)
    : owner_{owner},
      log_{log},
      directory_{directory},
      progress_{progress},
      settings_{std::move(settings)},
      port_{settings_, profile.device_index},
      faults_{settings_, profile.device().name, log,
              loop.add_alarm([this] { carry_out_faults(); })},
      driver_{profile, log, faults_},
      router_{settings_.link, port_, directory, udp, log},
      shards_{make_shards(capture)},
      data_path_{shards_, udp, progress},
      memberships_{shards_, directory.groups(), udp, settings_.port, loop, log},
      platform_{shards_,
                router_,
                memberships_,
                directory,
                udp,
                progress,
                [this] { return owner_.start_serving(*this); }},
      firmware_{std::move(profile), platform_, keys_} {}

DeviceShards Device::make_shards(Capture& capture) {
  DeviceShards made{port_};
  for (auto& shard : made.shards) {
    shard = std::make_unique<DeviceShard>(settings_, keys_, router_, faults_, capture, log_,
                                          [this] { progress_.unpark(); });
  }
  return made;
}

Result<> Device::ensure_process_is_named() {
  const std::scoped_lock lock{commands_};
  return directory_.first_block() == 0 ? platform_.reserve_block() : Result<>{};
}

transport::Counters Device::counters() {
  transport::Counters sum = port_.discards();
  for (const auto& shard : shards_.shards) {
    if (!shard->is_in_use()) continue;
    const std::scoped_lock lock{*shard};
    sum += shard->core().counters();
  }
  return sum;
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
  faults_.begin();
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
  carry_out_faults();
  return context;
}

Result<> Device::close(adapter::ContextId context) {
  const NoCancel guard;
  SOFTHCA_TRY(execute(context, adapter::command::CloseContext{}));
  std::unique_lock lock{commands_};
  const auto closed = contexts_.extract(context);
  lock.unlock();
  if (closed) driver_.detach(closed.mapped().incarnation);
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

// ---- Fault rules ----

void Device::add_fault(FaultRule rule) {
  std::unique_lock lock{commands_};
  faults_.add(std::move(rule));
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    faults_.note_qp(handle, object->qp->number());
  }
  for (const auto& shard : shards_.shards) {
    const std::scoped_lock shard_lock{*shard};
    shard->update_tap();
  }
  lock.unlock();
  progress_.wake();
  carry_out_faults();
}

void Device::clear_faults() {
  faults_.clear();
  carry_out_faults();
}

void Device::carry_out_faults() {
  if (!faults_.watches_requests()) return;
  std::unique_lock lock{commands_};
  guard_this_thread();
  const std::vector<FaultRule> due = take_due_rules();
  update_port();
  for (const FaultRule& rule : due) {
    if (rule.action == FaultAction::kQpError) fail_queue_pairs(rule);
    if (rule.action >= FaultAction::kFatal) fail_device(rule);
  }
  lock.unlock();
  const bool is_removed =
      std::ranges::count(due, FaultAction::kDeviceRemoval, &FaultRule::action) != 0;
  if (is_removed) owner_.on_removed(*this);
}

std::vector<FaultRule> Device::take_due_rules() {
  std::vector<std::pair<Qpn, Gid>> connected;
  for_each_qp([&](const transport::QueuePair& qp) {
    if (qp.state() == IBV_QPS_RTS)
      connected.emplace_back(qp.number(), qp.context().path.destination);
  });
  return faults_.take_due_rules([&](const FaultRule& rule) {
    if (rule.action != FaultAction::kQpError)
      return rule.action != FaultAction::kFatal || !contexts_.empty();
    return std::ranges::any_of(connected, [&](const auto& qp) {
      return adapter::FaultPlan::selects(rule, qp.first, qp.second);
    });
  });
}

void Device::for_each_qp(const std::function<void(transport::QueuePair&)>& action) {
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    const adapter::LockedShard shard = lock_shard_of(object->qp->number());
    action(*object->qp);
  }
}

void Device::update_port() {
  const bool is_down = faults_.is_port_down();
  const bool has_changed = port_.set_down(is_down);
  if (!has_changed) return;
  log_.tell(fmt::format("{}: the port is {}", profile().device().name,
                        is_down ? "down, by the fault rule port-down" : "up again"));
  for (std::uint32_t port = 1; port <= profile().device().ports; ++port) {
    announce({{.port_num = static_cast<int>(port)},
              is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
  }
}

void Device::fail_queue_pairs(const FaultRule& rule) {
  for_each_qp([&](transport::QueuePair& qp) {
    const Gid& peer = std::as_const(qp).context().path.destination;
    if (qp.state() != IBV_QPS_RTS || !adapter::FaultPlan::selects(rule, qp.number(), peer)) return;
    qp.report_and_fail(cause::InjectedQpError{}, IBV_EVENT_QP_FATAL);
  });
}

void Device::fail_device(const FaultRule& rule) {
  const bool is_removal = rule.action == FaultAction::kDeviceRemoval;
  log_.tell(fmt::format("{}: event DEVICE_FATAL, by the fault rule {}; all work is flushed",
                        profile().device().name, quote_word(rule.text)));
  for_each_qp(
      [&](transport::QueuePair& qp) { qp.fail(cause::DeviceFailed{is_removal ? 1U : 0U}); });
  announce({{}, IBV_EVENT_DEVICE_FATAL});
  driver_.note_failure();
}

}  // namespace softhca::runtime
