#include "core/faults/fault_plan.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace softhca::adapter {

void FaultPlan::add(FaultRule rule, Instant added) {
  const auto twins = std::ranges::count_if(
      entries_, [&](const Entry& entry) { return entry.rule.text == rule.text; });
  std::string source = twins == 0 ? rule.text : fmt::format("{} ({})", rule.text, twins + 1);
  keeps_history_ |= rule.probability < 1 || rule.action == FaultAction::kBitFlip;
  entries_.push_back({.rule = std::move(rule), .added = added, .source = std::move(source)});
}

void FaultPlan::add_late(FaultRule rule, Instant added, Instant now) {
  const Instant start = rule.is_shared ? rule.shared_start(added) : kNever;
  if (start <= now && rule.end_from(start) <= now) return;
  add(std::move(rule), added);
  if (start > now) return;
  count_match(entries_.back());
  fire(entries_.back(), start);
}

void FaultPlan::remove_if(const std::function<bool(const FaultRule&)>& is_unwanted) {
  std::erase_if(entries_, [&](const Entry& entry) { return is_unwanted(entry.rule); });
}

void FaultPlan::note_qp(std::uint32_t ordinal, Qpn number) {
  history_.note_qp(ordinal, number);
  for (Entry& entry : entries_) {
    std::optional<QpSelector>& qp = entry.rule.qp;
    // A number that comes round again is another QP's, so only what the rule itself says holds.
    if (qp && qp->number == number && qp->ordinal.value_or(ordinal) != ordinal) {
      qp = parse_fault_rule(entry.rule.text).value_or(entry.rule).qp;
    }
    if (qp && (qp->ordinal == ordinal || qp->number == number)) qp = {number, ordinal};
  }
}

// ---- Matching and choosing ----

bool FaultPlan::selects(const FaultRule& rule, Qpn qp, const Gid& peer, PortNumber port) {
  return (!rule.qp || rule.qp->number == qp) && rule.has_peer(peer) && rule.ports().contains(port);
}

bool FaultPlan::selects(const FaultRule& rule, const Traffic& traffic) {
  return selects(rule, traffic.qp, traffic.peer, traffic.port) &&
         (!rule.opcode || rule.opcode->matches(traffic));
}

FaultPlan::Occasion FaultPlan::occasion_of(const Traffic& traffic, std::string_view noun,
                                           Instant now) {
  if (!keeps_history_) return {now};
  return {now, history_.identify(traffic, noun), traffic.place.has_value()};
}

ChoiceSubject FaultPlan::subject_for(const Entry& entry, const Occasion& occasion) const {
  ChoiceSubject subject = occasion.subject;
  subject.source = entry.source;
  subject.device = device_;
  if (subject.item_number == 0 && !occasion.may_recur) subject.item_number = entry.matched;
  return subject;
}

bool FaultPlan::chooses(const Entry& entry, const Occasion& occasion) {
  ChoiceSubject subject = subject_for(entry, occasion);
  if (!occasion.may_recur) return chooser_.happens(subject, entry.rule.probability);
  const std::uint64_t key = chooser_.bits(subject);
  subject.attempt += history_.hits(key);
  if (!chooser_.happens(subject, entry.rule.probability)) return false;
  history_.count_hit(key);
  return true;
}

/// For a rule whose other matchers have agreed.
bool FaultPlan::try_to_fire(Entry& entry, const Occasion& occasion) {
  const FaultRule& rule = entry.rule;
  const Instant start = entry.added + rule.after;
  const bool is_over =
      rule.happens_once() ? entry.fired != 0 : occasion.now >= rule.end_from(start);
  if (occasion.now < start || is_over) return false;

  count_match(entry);
  if (rule.nth && !rule.nth->contains(entry.matched)) return false;
  if (rule.probability < 1 && !chooses(entry, occasion)) return false;
  fire(entry, occasion.now);
  return true;
}

/// Every rule counts the occasion, so that nth=1 and nth=2 hit the first and the second.
template <typename Applies>
const FaultRule* FaultPlan::first_to_fire(const Occasion& occasion, Applies applies) {
  const FaultRule* first = nullptr;
  for (Entry& entry : entries_) {
    if (!applies(entry.rule) || !try_to_fire(entry, occasion)) continue;
    if (first == nullptr) first = &entry.rule;
  }
  return first;
}

void FaultPlan::count_match(Entry& entry) {
  ++entry.matched;
  if (entry.rule.counts) ++entry.rule.counts->matched;
}

void FaultPlan::fire(Entry& entry, Instant now) {
  FaultRule& rule = entry.rule;
  entry.last_fired = now;
  ++entry.fired;
  if (rule.is_shared) {
    rule.is_follower = !rule.counts->begin_outage(now);
  } else if (rule.counts) {
    ++rule.counts->fired;
  }
  if (entry.fired == 1 && on_first_firing_) on_first_firing_(rule);
}

// ---- Judging ----

PacketFate FaultPlan::judge_packet(const Traffic& packet, std::size_t size, Instant now) {
  if (is_partitioned_from(packet.peer, packet.port, now)) return {.is_dropped = true};
  const Occasion occasion = occasion_of(packet, packet.packet_noun(), now);
  PacketFate fate;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    const bool applies =
        rule.action == FaultAction::kBitFlip ? packet.has_data : rule.acts_on_packets();
    if (!applies || !selects(rule, packet) || !try_to_fire(entry, occasion)) continue;
    switch (rule.action) {
      case FaultAction::kDrop: fate.is_dropped = true; break;
      case FaultAction::kReorder: fate.is_reordered = true; break;
      case FaultAction::kDuplicate: fate.is_duplicated = true; break;
      case FaultAction::kCorrupt: fate.is_corrupted = true; break;
      case FaultAction::kBitFlip:
        fate.flipped_bit = chooser_.bits(subject_for(entry, occasion));
        break;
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

bool FaultPlan::is_partitioned_from(const Gid& peer, PortNumber port, Instant now) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    const FaultRule& rule = entry.rule;
    return rule.action == FaultAction::kPartition && now < end_of_effect(entry) &&
           rule.ports().contains(port) && rule.has_peer(peer);
  });
}

const FaultRule* FaultPlan::judge_request(const Traffic& request, Instant now) {
  const Occasion occasion = occasion_of(request, "request", now);
  const FaultRule* gravest = nullptr;
  for (Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    const bool applies =
        rule.action == FaultAction::kComplete || (rule.happens_once() && !rule.is_follower);
    if (!applies || !selects(rule, request) || !try_to_fire(entry, occasion)) continue;
    entry.is_pending = rule.action > FaultAction::kCqError;
    if (entry.is_pending && !rule.fails_device()) continue;
    if (gravest == nullptr || rule.action > gravest->action) gravest = &rule;
  }
  return gravest;
}

const FaultRule* FaultPlan::judge_receive(const Traffic& packet, Instant now) {
  const Occasion occasion = occasion_of(packet, "receive", now);
  const auto rules_for = [&](FaultAction action) {
    return [&packet, action](const FaultRule& rule) {
      return rule.action == action && selects(rule, packet);
    };
  };
  // A message that is turned away takes no receive, and the receives of XRC are not the QP's.
  const FaultRule* not_ready = first_to_fire(occasion, rules_for(FaultAction::kRnr));
  if (not_ready != nullptr || packet.service == wire::Service::kXrc) return not_ready;
  return first_to_fire(occasion, rules_for(FaultAction::kReceiveError));
}

const FaultRule* FaultPlan::judge_command(std::string_view name,
                                          std::optional<std::uint32_t> qp_ordinal, Instant now) {
  return first_to_fire({now, {.item = "command"}}, [&](const FaultRule& rule) {
    return rule.action == FaultAction::kCommand && rule.command == name &&
           (!rule.qp || (qp_ordinal && rule.qp->ordinal == qp_ordinal));
  });
}

const FaultRule* FaultPlan::judge_connection(FaultAction step, const Gid& peer, PortNumber port,
                                             Instant now) {
  return first_to_fire({now, {.item = "connection"}}, [&](const FaultRule& rule) {
    return rule.action == step && selects(rule, Qpn{}, peer, port);
  });
}

// ---- What happens once ----

/// kNever if the rule is done, or waits for a send request.
Instant FaultPlan::due_time(const Entry& entry) {
  const FaultRule& rule = entry.rule;
  if (entry.is_pending) return entry.last_fired;
  if (!rule.happens_once() || entry.fired != 0) return kNever;
  if (rule.is_shared) return rule.shared_start(entry.added);
  return rule.waits_for_request ? kNever : entry.added + rule.after;
}

void FaultPlan::fire_due(Instant now, const std::function<bool(const FaultRule&)>& act) {
  for (Entry& entry : entries_) {
    if (now < due_time(entry)) continue;
    // Only the process whose own request set an outage off has news for the others.
    if (entry.rule.is_shared && !entry.is_pending) entry.rule.is_follower = true;
    if (!act(entry.rule) || std::exchange(entry.is_pending, false)) continue;
    count_match(entry);
    fire(entry, now);
  }
}

bool FaultPlan::has_pending() const { return std::ranges::any_of(entries_, &Entry::is_pending); }

/// For an outage. In the past if it has not begun.
Instant FaultPlan::end_of_effect(const Entry& entry) {
  return entry.fired == 0 ? Instant::min() : entry.rule.end_from(entry.last_fired);
}

bool FaultPlan::is_in_force(FaultAction action, Instant now) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return entry.rule.action == action && now < end_of_effect(entry);
  });
}

PortSet FaultPlan::ports_down(Instant now) const {
  PortSet down;
  for (const Entry& entry : entries_) {
    if (entry.rule.takes_ports_down() && now < end_of_effect(entry)) down |= entry.rule.ports();
  }
  return down;
}

Instant FaultPlan::end_of_fabric_outage(PortNumber port) const {
  Instant end = Instant::min();
  for (const Entry& entry : entries_) {
    const FaultRule& rule = entry.rule;
    if (rule.takes_ports_down() && rule.is_fabric_wide && rule.ports().contains(port)) {
      end = std::max(end, end_of_effect(entry));
    }
  }
  return end;
}

Instant FaultPlan::deadline(Instant now) const {
  Instant soonest = kNever;
  for (const Entry& entry : entries_) {
    soonest = std::min(soonest, due_time(entry));
    const Instant end = end_of_effect(entry);
    if (entry.rule.is_outage() && end > now) soonest = std::min(soonest, end);
  }
  return soonest;
}

}  // namespace softhca::adapter
