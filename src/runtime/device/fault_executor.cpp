#include "runtime/device/fault_executor.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca::runtime {

using adapter::FaultAction;
using adapter::FaultRule;

template <typename Action>
void FaultExecutor::for_each_qp(Action action) {
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    const adapter::LockedShard shard{platform_, adapter::shard_of(object->qp->number())};
    action(*object->qp);
  }
}

bool FaultExecutor::carry_out_due_rules() {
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

  update_port();
  for (const FaultRule& rule : due) {
    if (rule.action == FaultAction::kQpError) fail_queue_pairs(rule);
    if (rule.action >= FaultAction::kFatal) fail_device(rule);
  }
  return std::ranges::count(due, FaultAction::kDeviceRemoval, &FaultRule::action) != 0;
}

void FaultExecutor::update_port() {
  const bool is_down = faults_.is_port_down();
  const bool has_changed = port_.set_down(is_down);
  if (!has_changed) return;
  log_.tell(fmt::format("{}: the port is {}", firmware_.profile().device().name,
                        is_down ? "down, by the fault rule port-down" : "up again"));
  for (std::uint32_t port = 1; port <= firmware_.profile().device().ports; ++port) {
    contexts_.announce(driver_.incarnation(),
                       {{.port_num = static_cast<int>(port)},
                        is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
  }
}

void FaultExecutor::fail_queue_pairs(const FaultRule& rule) {
  for_each_qp([&](transport::QueuePair& qp) {
    const Gid& peer = std::as_const(qp).context().path.destination;
    if (qp.state() != IBV_QPS_RTS || !adapter::FaultPlan::selects(rule, qp.number(), peer)) return;
    qp.report_and_fail(cause::InjectedQpError{}, IBV_EVENT_QP_FATAL);
  });
}

void FaultExecutor::fail_device(const FaultRule& rule) {
  const bool is_removal = rule.action == FaultAction::kDeviceRemoval;
  log_.tell(fmt::format("{}: event DEVICE_FATAL, by the fault rule {}; all work is flushed",
                        firmware_.profile().device().name, quote_word(rule.text)));
  for_each_qp(
      [&](transport::QueuePair& qp) { qp.fail(cause::DeviceFailed{is_removal ? 1U : 0U}); });
  contexts_.announce(driver_.incarnation(), {{}, IBV_EVENT_DEVICE_FATAL});
  driver_.note_failure();
}

}  // namespace softhca::runtime
