#include "runtime/observe/faults.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/after_unlock.hpp"
#include "os/clock.hpp"
#include "os/exit_lock.hpp"
#include "os/socket_names.hpp"
#include "os/threads.hpp"
#include "runtime/observe/fault_control.hpp"
#include "runtime/observe/fault_ids.hpp"
#include "runtime/observe/process_chooser.hpp"

namespace softhca::runtime {
namespace {

using FaultRecords = std::vector<FaultTable::Record>;

const FaultTable::Record* record_of_option(const FaultRecords& records, const std::string& text) {
  const auto found = std::ranges::find_if(records, [&](const FaultTable::Record& record) {
    return record.audience == FaultTable::Audience::kOption && record.text == text;
  });
  return found != records.end() ? &*found : nullptr;
}

/// Empty if another message will name the rule, or if it only does what a network does.
std::string_view effect_to_announce(adapter::FaultAction action) {
  using enum adapter::FaultAction;
  switch (action) {
    case kBitFlip: return "changes data that is sent, and no checksum will show it";
    case kRnr: return "turns a message away as if no receive were posted";
    case kGidChange: return "raises GID_CHANGE";
    case kAddrChange: return "raises ADDR_CHANGE on rdma_cm ids";
    case kPartition: return "cuts the paths to its peers";
    default: return {};
  }
}

}  // namespace

Faults::Faults(const Settings& settings, const adapter::DeviceProfile& device, Log& log,
               EventLoop::Alarm& alarm)
    : FaultInjector{process_chooser(settings), device.name, kSteadyClock, *this},
      settings_{settings},
      device_{device},
      log_{log},
      alarm_{alarm} {}

std::optional<adapter::FaultRule> Faults::localise(const Parsed<adapter::FaultRule>& rule,
                                                   const adapter::HostNames& names) const {
  if (!rule) return std::nullopt;
  return rule_at({own_host_name(), program_invocation_short_name, device_, names}, *rule);
}

void Faults::begin() {
  const std::scoped_lock lock{following_};
  if (has_begun_) return;
  const FaultRecords of_cluster = cluster_ ? cluster_->records() : FaultRecords{};
  if (!settings_.faults.empty() && acts_in_this_process(settings_)) take_options(of_cluster);
  take_news(of_cluster, true);
  has_begun_ = true;
}

/// A rule is counted by the nearest `softhca run` that has it, or else by the cluster.
void Faults::take_options(const FaultRecords& of_cluster) {
  FaultRecords of_runs;
  for (const std::string& path : tally_.reachable_paths()) {
    std::ranges::move(FaultTable{path}.records(), std::back_inserter(of_runs));
  }
  const adapter::HostNames names = cluster_host_names();
  for (const std::string& text : settings_.faults) {
    const FaultTable::Record* const of_run = record_of_option(of_runs, text);
    const auto* const record = of_run != nullptr ? of_run : record_of_option(of_cluster, text);
    if (record != nullptr && *record->is_removed) continue;
    const auto parsed = record != nullptr ? record->rule() : adapter::parse_fault_rule(text);
    if (const auto named = check_names(parsed.value_or(adapter::FaultRule{}), names); !named) {
      log_.notice(fmt::format("fault rule {} is ignored: {}", quote_word(text), named.error()));
    } else if (auto rule = localise(parsed, names)) {
      // The hosts of a cluster must agree on when one of them is away.
      const bool has_common_clock = rule->is_shared && of_run == nullptr;
      add_late(std::move(*rule), has_common_clock ? record->added : now());
    }
  }
}

bool Faults::take_news(const FaultRecords& of_cluster, bool is_late) {
  if (records_seen_ >= of_cluster.size()) return false;
  const adapter::HostNames names = cluster_host_names();
  bool has_added = false;
  for (; records_seen_ < of_cluster.size(); ++records_seen_) {
    const FaultTable::Record& record = of_cluster[records_seen_];
    if (record.audience != FaultTable::Audience::kEveryone || *record.is_removed) continue;
    auto rule = localise(record.rule(), names);
    if (!rule) continue;
    is_late ? add_late(std::move(*rule), record.added) : add(std::move(*rule), record.added);
    has_added = true;
  }
  return has_added;
}

bool Faults::follow_cluster() {
  if (!cluster_) return false;
  const std::scoped_lock lock{following_};
  const FaultRecords records = cluster_->records();
  std::set<std::uint64_t> removed;
  for (const FaultTable::Record& record : records) {
    if (*record.is_removed) removed.insert(record.id);
  }
  remove_if([&](const adapter::FaultRule& rule) { return removed.contains(rule.id); });
  return take_news(records, false);
}

std::vector<adapter::FaultRule> Faults::outages_of_cluster() const {
  std::vector<adapter::FaultRule> outages;
  if (!cluster_ || has_begun_) return outages;
  const Instant time = now();
  std::optional<adapter::HostNames> names;
  for (const FaultTable::Record& record : cluster_->records()) {
    if (*record.is_removed) continue;
    const auto rule = record.rule();
    if (!rule || !rule->is_shared) continue;
    const Instant start = rule->shared_start(record.added);
    if (time < start || time >= rule->end_from(start)) continue;
    if (!names) names = cluster_host_names();
    if (auto own = localise(rule, *names)) outages.push_back(std::move(*own));
  }
  return outages;
}

PortSet Faults::ports_down_in_cluster() const {
  PortSet down;
  for (const adapter::FaultRule& outage : outages_of_cluster()) {
    if (outage.takes_ports_down()) down |= outage.ports();
  }
  return down;
}

bool Faults::is_listed() const {
  return !is_removed() &&
         std::ranges::none_of(outages_of_cluster(), &adapter::FaultRule::fails_device);
}

std::optional<adapter::FaultRule> Faults::rule_for(std::uint64_t id, std::string_view text) const {
  const auto record = cluster_ ? cluster_->find(id) : std::nullopt;
  auto rule =
      localise(record ? record->rule() : adapter::parse_fault_rule(text), cluster_host_names());
  if (rule) rule->id = id;
  return rule;
}

/// On a thread of its own, since any of them may be stopped.
void Faults::tell_followers() {
  ++threads_telling_;
  const auto tell = [this] {
    announce_fault_news(settings_.fabric);
    --threads_telling_;
  };
  if (start_own_thread("softhca-outage", tell) != 0) --threads_telling_;
}

void Faults::on_first_firing(const adapter::FaultRule& rule) {
  const std::string name = quote_word(rule.text);
  log_.trace(fmt::format("fault rule {} fires", name));
  if (const std::string_view effect = effect_to_announce(rule.action); !effect.empty()) {
    log_.notice(fmt::format("fault rule {} {}", name, effect));
  }
  if (!cluster_ && rule.id != 0) AfterUnlock::run([id = rule.id] { note_fault_firing(id); });
  if (!rule.counts && tally_.is_kept() && std::ranges::count(settings_.faults, rule.text) != 0) {
    log_.notice(fmt::format("fault rule {} fires, but softhca run cannot be told", name));
  }
}

void Faults::finish(std::span<Faults* const> devices) {
  // The outage that ends this process must still reach the others.
  const Instant deadline = now() + 1s;
  std::map<std::string, bool> has_fired;
  for (Faults* faults : devices) {
    while (faults->threads_telling_ != 0 && now() < deadline) std::this_thread::sleep_for(1ms);
    if (!faults->has_rules()) continue;
    const auto lock = lock_for_exit(faults->mutex());
    if (!lock) return;
    for (const auto& entry : faults->plan().entries()) {
      // The thread in which the rule fired may not get to this before the process has gone.
      if (entry.fired != 0 && entry.rule.id != 0 && !faults->cluster_)
        note_fault_firing(entry.rule.id);
      if (!entry.rule.counts) has_fired[entry.rule.text] |= entry.fired != 0;
    }
  }
  for (const auto& [text, fired] : has_fired) {
    if (fired) continue;
    devices.front()->log_.notice(fmt::format("fault rule {} never fired", quote_word(text)));
  }
}

}  // namespace softhca::runtime
