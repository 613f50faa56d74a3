#include "cli/launch/fault_summary.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "core/base/words.hpp"
#include "runtime/observe/failure_text.hpp"
#include "runtime/observe/fault_ids.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::cli {
namespace {

constexpr std::string_view kOnlySendersCount =
    "\n  note: no request matched it. It counts the requests that a process posts, and not those "
    "that it receives, so give it to the sender";

}  // namespace

bool take_charge_of_cluster_faults() {
  const auto table = runtime::FaultTable::of_cluster();
  return table && table->create();
}

FaultSummary::FaultSummary(const Settings& settings, bool is_of_cluster)
    : settings_{settings}, table_{runtime::FaultTable::of_cluster()} {
  const bool is_inside_cluster = table_.has_value();
  if (!is_of_cluster) table_.emplace(file_.emplace(runtime::kFaultTally).path());

  const adapter::HostNames names = runtime::cluster_host_names();
  std::set<std::string_view> seen;
  for (const std::string& text : settings.faults) {
    if (!seen.insert(text).second) continue;
    const std::string source = "--fault " + quote_word(text);
    usable(check_names(usable(adapter::parse_fault_rule(text), source), names), source);
    // Inside a cluster, only its own table gives out ids.
    std::optional<std::uint64_t> id;
    if (!is_of_cluster) id = is_inside_cluster ? 0 : runtime::new_fault_id();
    const auto added = table_->add(text, runtime::FaultTable::Audience::kOption, id);
    if (!added && settings.requires_faults) {
      throw command_error("--require-faults: {}", describe(added.error()));
    }
  }
  if (is_of_cluster && !settings.faults.empty()) runtime::announce_fault_news(settings.fabric);
}

void FaultSummary::announce_in(Environment& environment) const {
  if (file_) return file_->announce_in(environment);
  // The rules of a `softhca run` around the cluster have become the cluster's.
  if (!inherited(runtime::kFaultTally.variable).empty()) {
    environment[runtime::kFaultTally.variable] = "";
  }
}

std::vector<runtime::FaultTotals> FaultSummary::rules() const {
  std::vector<runtime::FaultTotals> all;
  for (const auto& record : table_->records()) all.push_back(runtime::totals_of(record));
  return all;
}

/// A process counts only for the nearest launcher that has its rule.
void FaultSummary::add_to_outer_counts(const std::vector<runtime::FaultTotals>& own) const {
  const std::vector<std::string> paths = runtime::Tally{runtime::kFaultTally}.reachable_paths();
  if (paths.empty()) return;
  for (const auto& outer : runtime::FaultTable{paths.front()}.records()) {
    const auto found = std::ranges::find(own, outer.text, &runtime::FaultTotals::text);
    if (found == own.end()) continue;
    outer.counts->matched += found->matched;
    outer.counts->fired += found->fired;
  }
}

bool FaultSummary::report(bool has_program_failed) const {
  const std::vector<runtime::FaultTotals> own = rules();
  add_to_outer_counts(own);
  const runtime::Log log{settings_};
  bool has_unfired = false;
  bool has_random_rule = false;
  for (const runtime::FaultTotals& rule : own) {
    const auto parsed = adapter::parse_fault_rule(rule.text);
    const bool saw_no_request =
        parsed && parsed->waits_for_request && rule.matched == 0 && rule.fired == 0;
    log.tell(fmt::format("fault rule {} {}{}", quote_word(rule.text),
                         rule.fired == 0 ? "never fired" : "fired " + runtime::times(rule.fired),
                         saw_no_request ? kOnlySendersCount : ""));
    has_unfired |= rule.fired == 0;
    has_random_rule |= rule.fired != 0 && parsed && parsed->probability < 1;
  }
  // Under --replay the file makes the choices, and the seed makes others.
  if (has_program_failed && (has_random_rule || settings_.is_hostile) && settings_.seed &&
      settings_.replay_file.empty()) {
    const char* const choices = !settings_.is_hostile ? "the fault rules' choices"
                                : has_random_rule ? "the choices of --hostile and the fault rules"
                                                  : "the choices of --hostile";
    log.tell(fmt::format("--seed {} makes {} again", *settings_.seed, choices));
  }
  if (has_program_failed || !has_unfired || !settings_.requires_faults) return false;
  log.tell(fmt::format("--require-faults wants every rule to fire, so the exit status is {}",
                       kUnfiredRuleExitStatus));
  return true;
}

}  // namespace softhca::cli
