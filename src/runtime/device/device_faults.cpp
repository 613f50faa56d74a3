// What fault rules do to a device as a whole.
#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "runtime/cm/connection_service.hpp"
#include "runtime/device/device.hpp"

namespace softhca::runtime {

using adapter::FaultAction;
using adapter::FaultRule;

Result<> Device::check_alive(adapter::ContextId context_id, const Driver::Ticket& ticket) {
  if (driver_.incarnation() == 0 || adapter::outlives_device(ticket.code.name)) return {};
  const auto context = contexts_.find(context_id);
  if (context == contexts_.end() || context->second.incarnation == driver_.incarnation()) return {};
  const Refusal refusal{EIO, refusal::DeviceGone{faults_.is_removed()}};
  driver_.finish(ticket, &refusal);
  return tl::unexpected{refusal};
}

void Device::announce(const ibv_async_event& event) {
  for (const auto& [context_id, context] : contexts_) {
    if (context.incarnation == driver_.incarnation()) context.on_event(event);
  }
}

void Device::add_fault(FaultRule rule) {
  std::unique_lock lock{commands_};
  faults_.add(std::move(rule));
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    faults_.note_qp(handle, object->qp->number());
  }
  lanes_.for_each_used([&](Lane& lane) {
    const std::scoped_lock lane_lock{lane};
    lane.update_tap();
  });
  lock.unlock();
  progress_.wake();
  carry_out_faults();
}

template <typename Action>
void Device::for_each_qp(Action action) {
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    const adapter::LockedShard shard{*this, adapter::shard_of(object->qp->number())};
    action(*object->qp);
  }
}

void Device::carry_out_faults() {
  if (!faults_.watches_requests()) return;
  std::unique_lock lock{commands_};
  guard_this_thread();
  std::vector<std::pair<Qpn, Gid>> connected;
  for_each_qp([&](const transport::QueuePair& qp) {
    if (qp.state() == IBV_QPS_RTS)
      connected.emplace_back(qp.number(), qp.context().path.destination);
  });
  const std::vector<FaultRule> due = faults_.take_due_rules([&](const FaultRule& rule) {
    if (rule.action != FaultAction::kQpError)
      return rule.action != FaultAction::kFatal || !contexts_.empty();
    return std::ranges::any_of(connected, [&](const auto& qp) {
      return adapter::FaultPlan::selects(rule, qp.first, qp.second);
    });
  });

  announce_port_state();
  for (const FaultRule& rule : due) {
    if (rule.action == FaultAction::kQpError) fail_queue_pairs(rule);
    if (rule.action >= FaultAction::kFatal) fail_device(rule);
  }
  lock.unlock();
  if (std::ranges::count(due, FaultAction::kDeviceRemoval, &FaultRule::action) != 0) {
    connections().report_removal();
  }
}

void Device::announce_port_state() {
  const bool is_down = faults_.is_port_down();
  if (std::exchange(has_announced_port_down_, is_down) == is_down) return;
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
