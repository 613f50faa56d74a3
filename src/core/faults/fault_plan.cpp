#include "core/faults/fault_plan.hpp"

#include <algorithm>

#include "core/base/mix.hpp"

namespace softhca::adapter {

void FaultPlan::add(FaultRule rule, Instant now) {
  const std::uint64_t stream = mix(mix(seed_) + entries_.size());
  entries_.push_back({.rule = std::move(rule), .added = now, .stream = stream});
}

void FaultPlan::note_qp(std::uint32_t ordinal, Qpn number) {
  for (Entry& entry : entries_) {
    std::optional<QpSelector>& qp = entry.rule.qp;
    if (qp && (qp->ordinal == ordinal || qp->number == number)) qp = {number, ordinal};
  }
}

bool FaultPlan::selects(const FaultRule& rule, Qpn qp, const Gid& peer, PortNumber port) {
  return (!rule.qp || rule.qp->number == qp) && (!rule.peer || rule.peer == peer) &&
         rule.ports().contains(port);
}

bool FaultPlan::selects(const FaultRule& rule, const Traffic& traffic) {
  return selects(rule, traffic.qp, traffic.peer, traffic.port) &&
         (!rule.opcode || rule.opcode->matches(traffic));
}

/// For a rule whose other matchers have agreed.
bool FaultPlan::try_to_fire(Entry& entry, Instant now) {
  const FaultRule& rule = entry.rule;
  const Instant start = entry.added + rule.after;
  const bool is_over =
      rule.happens_once() ? entry.fired != 0 : rule.length && now >= start + *rule.length;
  if (now < start || is_over) return false;

  ++entry.matched;
  if (rule.nth && rule.nth != entry.matched) return false;
  const double draw = static_cast<double>(mix(entry.stream + entry.matched) >> 11) * 0x1p-53;
  if (draw >= rule.probability) return false;
  fire(entry, now);
  return true;
}

void FaultPlan::fire(Entry& entry, Instant now) {
  entry.last_fired = now;
  ++entry.fired;
  if (entry.fired == 1 && on_first_firing_) on_first_firing_(entry.rule);
}

PacketFate FaultPlan::judge_packet(const Traffic& packet, std::size_t size, Instant now) {
  PacketFate fate;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (!rule.acts_on_packets() || !selects(rule, packet) || !try_to_fire(entry, now)) continue;
    switch (rule.action) {
      case FaultAction::kDrop: fate.is_dropped = true; break;
      case FaultAction::kReorder: fate.is_reordered = true; break;
      case FaultAction::kDuplicate: fate.is_duplicated = true; break;
      case FaultAction::kCorrupt: fate.is_corrupted = true; break;
      case FaultAction::kMark: fate.is_marked = true; break;
      case FaultAction::kDelay: fate.delay += rule.delay; break;
      default: {
        const std::chrono::duration<double> time{8 * static_cast<double>(size) /
                                                 rule.bits_per_second};
        entry.busy_until =
            std::max(entry.busy_until, now) + std::chrono::duration_cast<Duration>(time);
        fate.queueing = std::max(fate.queueing, entry.busy_until - now);
      }
    }
  }
  return fate;
}

const FaultRule* FaultPlan::judge_request(const Traffic& request, Instant now) {
  const FaultRule* gravest = nullptr;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    const bool applies = rule.action == FaultAction::kComplete || rule.happens_once();
    if (!applies || !selects(rule, request) || !try_to_fire(entry, now)) continue;
    if (gravest == nullptr || rule.action > gravest->action) gravest = &rule;
  }
  return gravest;
}

const FaultRule* FaultPlan::judge_command(std::string_view name,
                                          std::optional<std::uint32_t> qp_ordinal, Instant now) {
  const FaultRule* first = nullptr;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (rule.action != FaultAction::kCommand || rule.command != name) continue;
    if (rule.qp && (!qp_ordinal || rule.qp->ordinal != qp_ordinal)) continue;
    // Every rule counts the command, so that nth=1 and nth=2 hit the first and the second.
    if (try_to_fire(entry, now) && first == nullptr) first = &rule;
  }
  return first;
}

const FaultRule* FaultPlan::judge_connection(const Gid& peer, Instant now, PortNumber port) {
  const FaultRule* first = nullptr;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (rule.action != FaultAction::kCmReject || !selects(rule, Qpn{}, peer, port)) continue;
    if (try_to_fire(entry, now) && first == nullptr) first = &rule;
  }
  return first;
}

/// Any other rule that happens once waits for a send request that it matches.
bool FaultPlan::waits_for_time(const Entry& entry) {
  const FaultRule& rule = entry.rule;
  if (!rule.happens_once() || entry.fired != 0 || rule.nth || rule.opcode) return false;
  return rule.action == FaultAction::kQpError || (!rule.qp && !rule.peer);
}

void FaultPlan::fire_due(Instant now, const std::function<bool(const FaultRule&)>& act) {
  for (Entry& entry : entries_) {
    if (!waits_for_time(entry) || now < entry.added + entry.rule.after) continue;
    if (!act(entry.rule)) continue;
    ++entry.matched;
    fire(entry, now);
  }
}

/// For a rule that happens once. In the past if it has not fired.
Instant FaultPlan::end_of_effect(const Entry& entry) {
  if (entry.fired == 0) return Instant::min();
  return entry.rule.length ? entry.last_fired + *entry.rule.length : kNever;
}

bool FaultPlan::is_in_force(FaultAction action, Instant now) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.rule.action == action && now < end_of_effect(entry);
  });
}

PortSet FaultPlan::ports_down(Instant now) const {
  PortSet down;
  for (const Entry& entry : entries_) {
    if (entry.rule.action == FaultAction::kPortDown && now < end_of_effect(entry)) {
      down |= entry.rule.ports();
    }
  }
  return down;
}

Instant FaultPlan::end_of_fabric_outage(PortNumber port) const {
  Instant end = Instant::min();
  for (const Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (rule.action == FaultAction::kPortDown && rule.is_fabric_wide &&
        rule.ports().contains(port)) {
      end = std::max(end, end_of_effect(entry));
    }
  }
  return end;
}

Instant FaultPlan::deadline(Instant now) const {
  Instant soonest = kNever;
  for (const Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (waits_for_time(entry)) soonest = std::min(soonest, entry.added + rule.after);
    const Instant end = end_of_effect(entry);
    if (rule.happens_once() && end > now) soonest = std::min(soonest, end);
  }
  return soonest;
}

}  // namespace softhca::adapter
