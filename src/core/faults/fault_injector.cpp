#include "core/faults/fault_injector.hpp"

#include <utility>

namespace softhca::adapter {
namespace {

std::optional<FaultRule> copy_of(const FaultRule* rule) {
  return rule != nullptr ? std::optional{*rule} : std::nullopt;
}

}  // namespace

FaultInjector::FaultInjector(std::uint64_t seed, const Clock& clock, Owner& owner)
    : clock_{clock}, owner_{owner}, plan_{seed, std::bind_front(&Owner::on_first_firing, &owner)} {}

void FaultInjector::add(FaultRule rule) {
  const std::scoped_lock lock{mutex_};
  has_rules_ = true;
  if (rule.action == FaultAction::kComplete || rule.happens_once()) watches_requests_ = true;
  if (rule.acts_on_packets() || rule.action == FaultAction::kPortDown) disturbs_packets_ = true;
  const Instant now = clock_.now();
  plan_.add(std::move(rule), now);
  refresh(now);
}

void FaultInjector::clear() {
  const std::scoped_lock lock{mutex_};
  plan_.clear();
  has_rules_ = false;
  refresh(clock_.now());
}

void FaultInjector::cut_off(PortSet ports) {
  const std::scoped_lock lock{mutex_};
  if (!ports.empty()) disturbs_packets_ = true;
  cut_off_ = ports;
  ports_down_ = down_by_rules_ | cut_off_;
}

std::vector<FaultPlan::Entry> FaultInjector::entries() {
  const std::scoped_lock lock{mutex_};
  return {plan_.entries().begin(), plan_.entries().end()};
}

void FaultInjector::refresh(Instant now) {
  down_by_rules_ = plan_.ports_down(now);
  ports_down_ = down_by_rules_ | cut_off_;
  is_removed_ = plan_.is_in_force(FaultAction::kDeviceRemoval, now);
  set_alarm(plan_.deadline(now));
}

void FaultInjector::set_alarm(Instant time) {
  next_due_ = time;
  if (time != kNever) owner_.set_fault_alarm(time);
}

void FaultInjector::note_qp(std::uint32_t ordinal, Qpn number) {
  if (!has_rules()) return;
  const std::scoped_lock lock{mutex_};
  plan_.note_qp(ordinal, number);
}

PacketFate FaultInjector::judge_packet(const Traffic& packet, std::size_t size, Instant now) {
  if (is_port_down(packet.port)) return {.is_dropped = true, .is_port_down = true};
  if (!has_rules()) return {};
  const std::scoped_lock lock{mutex_};
  return plan_.judge_packet(packet, size, now);
}

std::optional<FaultRule> FaultInjector::judge_request(const Traffic& request) {
  if (!has_rules() || !watches_requests()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  const Instant now = clock_.now();
  const FaultRule* rule = plan_.judge_request(request, now);
  if (rule != nullptr && rule->action >= FaultAction::kPortDown) {
    fired_by_requests_.push_back(*rule);
    refresh(now);
    set_alarm(now);
  }
  return copy_of(rule);
}

std::optional<FaultRule> FaultInjector::judge_command(std::string_view name,
                                                      std::optional<std::uint32_t> qp_ordinal) {
  if (!has_rules()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  return copy_of(plan_.judge_command(name, qp_ordinal, clock_.now()));
}

std::optional<FaultRule> FaultInjector::judge_connection(const Gid& peer, PortNumber port) {
  if (!has_rules()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  return copy_of(plan_.judge_connection(peer, clock_.now(), port));
}

Instant FaultInjector::end_of_fabric_outage(PortNumber port) {
  const std::scoped_lock lock{mutex_};
  return plan_.end_of_fabric_outage(port);
}

bool FaultInjector::has_due_rules() {
  if (!watches_requests()) return false;
  const std::scoped_lock lock{mutex_};
  return !fired_by_requests_.empty() || clock_.now() >= next_due_;
}

std::vector<FaultRule> FaultInjector::take_due_rules(
    const std::function<bool(const FaultRule&)>& has_target) {
  constexpr Duration kWaitForTarget = 20ms;
  const std::scoped_lock lock{mutex_};
  const Instant now = clock_.now();
  std::vector<FaultRule> due = std::exchange(fired_by_requests_, {});
  plan_.fire_due(now, [&](const FaultRule& rule) {
    if (!has_target(rule)) return false;
    due.push_back(rule);
    return true;
  });
  refresh(now);
  if (next_due_ <= now) set_alarm(now + kWaitForTarget);
  return due;
}

}  // namespace softhca::adapter
