// softhca fault: adds, removes, awaits and lists the fault rules of running processes.
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/cluster/hosts.hpp"
#include "cli/failure.hpp"
#include "cli/inspect/processes.hpp"
#include "cli/inspect/table.hpp"
#include "cli/launch/environment.hpp"
#include "cli/usage.hpp"
#include "config/cluster_file.hpp"
#include "config/settings.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/clock.hpp"
#include "runtime/observe/control_requests.hpp"
#include "runtime/observe/fault_control.hpp"

namespace softhca::cli {
namespace {

using runtime::FaultControl;

/// That of timeout(1).
constexpr int kWaitTimedOutStatus = 124;

/// A FaultControl for the selected processes, which keeps their latest answers.
class FaultSession {
 public:
  explicit FaultSession(ProcessSelection selection) : selection_{std::move(selection)} {}

  FaultControl control() {
    const bool is_for_all = selection_.pids.empty() && selection_.host.empty() &&
                            (selection_.fabric.empty() || cluster_directory().empty());
    return {[this](std::string_view request) { return ask(request); }, is_for_all};
  }
  const std::vector<Json>& ask(std::string_view request) {
    return answers_ = ask_processes(selection_, request);
  }
  const std::vector<Json>& answers() const { return answers_; }
  const std::string& fabric() const { return selection_.fabric; }

 private:
  ProcessSelection selection_;
  std::vector<Json> answers_;
};

/// Harm stays within one cluster or fabric, unless the user names the processes.
ProcessSelection within_own_fabric(ProcessSelection selection) {
  if (!selection.fabric.empty() || !selection.pids.empty() || !cluster_directory().empty()) {
    return selection;
  }
  selection.fabric = inherited("SOFTHCA_FABRIC");
  if (selection.fabric.empty()) selection.fabric = Settings{}.fabric;
  return selection;
}

std::uint64_t fault_id_in(const std::string& word) {
  if (const auto id = parse_integer(trim(word))) return *id;
  throw usage_error("{} is not the id of a rule, which 'softhca fault add' and 'list' print",
                    quote_word(word));
}

void name_takers(const std::string& text, const std::vector<Json>& answers) {
  Words takers;
  for (const Json& process : answers) {
    if (!process.value("added", false)) continue;
    takers.push_back(
        printable(fmt::format("{} ({}, {})", cell_of(process, "pid"), cell_of(process, "command"),
                              cell_of(process, "device"))));
  }
  if (takers.empty()) return;
  fmt::print(stderr, "Added {} to process {}\n", quote_word(text), fmt::join(takers, ", "));
}

int add_faults(ProcessSelection selection, const Words& arguments) {
  Words rules;
  for (const std::string& argument : arguments) {
    const std::vector<std::string_view> parts = split(argument, kFaultSeparator);
    rules.insert(rules.end(), parts.begin(), parts.end());
    if (parts.empty()) rules.push_back(argument);  // The parser says what is wrong with it.
  }
  if (!selection.host.empty() && !cluster_directory().empty()) {
    usable(parse_host_name(selection.host, count_hosts()), "--host");
    // As a matcher it also holds for the programs that start later, and other hosts hear of
    // outages.
    for (std::string& text : rules) text += ",host=" + selection.host;
    selection.host.clear();
  }
  for (const std::string& text : rules) usable(FaultControl::check(text));

  FaultSession session{std::move(selection)};
  bool all_answered = true;
  for (const std::string& text : rules) {
    const Result<std::uint64_t> id = session.control().add(text);
    all_answered &= warn_of_unresponsive(session.answers());
    if (!id && id.error().error != ESRCH) throw command_error("{}", describe(id.error()));
    if (!id) {
      const std::string where =
          session.fabric().empty() ? "" : " on fabric " + quote_word(session.fabric());
      throw command_error("no process{} took {}; 'softhca ps' lists processes and devices", where,
                          quote_word(text));
    }
    name_takers(text, session.answers());
    fmt::print("{}\n", *id);
  }
  return all_answered ? 0 : 1;
}

/// Removing a rule can end an outage, which must not happen in a fabric that has its own.
std::set<std::string> fabrics_with_rule(std::uint64_t id) {
  std::set<std::string> fabrics;
  if (!cluster_directory().empty()) return {""};
  for (const Json& process : ask_processes({}, runtime::control_request::kCounters)) {
    const auto has_id = [&](const Json& row) { return row.value("id", std::uint64_t{0}) == id; };
    const Json& rows = process.at("faults");
    if (std::any_of(rows.begin(), rows.end(), has_id)) fabrics.insert(cell_of(process, "fabric"));
  }
  if (fabrics.empty()) fabrics.emplace();
  return fabrics;
}

int remove_faults(const Words& arguments) {
  std::vector<std::uint64_t> ids;
  std::ranges::transform(arguments, std::back_inserter(ids), fault_id_in);
  bool all_answered = true;
  for (const std::uint64_t id : ids) {
    for (const std::string& fabric : fabrics_with_rule(id)) {
      FaultSession session{ProcessSelection{.fabric = fabric}};
      const Result<> removed = session.control().remove(id);
      all_answered &= warn_of_unresponsive(session.answers());
      if (!removed) throw command_error("{}", describe(removed.error()));
    }
  }
  return all_answered ? 0 : 1;
}

struct FaultWait {
  std::string id;
  std::string timeout;
  std::string count = "1";
};

int wait_for_fault(const FaultWait& wanted) {
  Instant deadline = kNever;
  if (!wanted.timeout.empty()) {
    const bool lacks_unit = parse_plain_number(wanted.timeout).has_value();
    deadline =
        now() + usable(parse_duration(wanted.timeout + (lacks_unit ? "s" : "")), "--timeout");
  }
  const std::uint64_t count = usable(parse_whole_number(wanted.count, 1, UINT64_MAX), "--count");
  FaultSession session{ProcessSelection{}};
  const Result<> fired = session.control().wait(fault_id_in(wanted.id), count, deadline);
  if (fired) return 0;
  warn_of_unresponsive(session.answers());
  fmt::print(stderr, "softhca: {}\n", describe(fired.error()));
  return fired.error().error == ETIMEDOUT ? kWaitTimedOutStatus : 1;
}

Json json_of_rule(const runtime::FaultTotals& rule) {
  Json row = Json::object();
  if (rule.id != 0) row["id"] = rule.id;
  row.update({{"rule", rule.text}, {"matched", rule.matched}, {"fired", rule.fired}});
  return row;
}

std::string table_of_faults(const Json& rows, const std::vector<const char*>& keys) {
  Table::Row headings;
  for (const char* key : keys) headings.push_back(upper_case(key));
  Table table{headings};
  for (const Json& row : rows) {
    Table::Row cells;
    for (const char* key : keys) cells.push_back(cell_of(row, key));
    table.add(cells);
  }
  return table.text();
}

int list_faults(FaultSession session, bool as_json) {
  const std::vector<Json>& processes = session.ask(runtime::control_request::kCounters);
  warn_of_unresponsive(processes);
  Json rules = Json::array();
  for (const auto& rule : session.control().list(processes)) rules.push_back(json_of_rule(rule));
  Json faults = Json::array();
  for (const Json& process : processes) {
    for (Json fault : process.at("faults")) {
      for (const char* key : {"host", "pid", "command", "device", "seed"}) {
        if (process.contains(key)) fault[key] = process.at(key);
      }
      faults.push_back(fault);
    }
  }
  if (as_json) {
    print_json({{"rules", rules}, {"faults", faults}});
    return 0;
  }
  fmt::print("{}", rules.empty() ? "No process has a fault rule.\n"
                                 : table_of_faults(rules, {"id", "rule", "matched", "fired"}));
  if (faults.empty()) return 0;
  std::vector keys{"pid", "command", "device", "rule", "matched", "fired", "seed"};
  if (!cluster_directory().empty()) keys.insert(keys.begin(), "host");
  fmt::print("\n{}", table_of_faults(faults, keys));
  return 0;
}

int clear_faults(FaultSession session) {
  session.control().clear();
  return warn_of_unresponsive(session.answers()) ? 0 : 1;
}

}  // namespace

Command add_fault_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand(
      "fault", "Add, remove, await or list the fault rules of running processes");
  parser->require_subcommand(1);
  const std::string words = fmt::format("In a rule, {}. The guide faults.md says what each does.",
                                        adapter::describe_rule_words());
  parser->footer(wrap_words(words, kHelpWidth));
  CLI::App* const add = parser->add_subcommand(
      "add", "Add rules, such as drop=1% or port-down,for=2s, and print the id of each");
  CLI::App* const remove =
      parser->add_subcommand("remove", "Remove rules, which ends their outages");
  CLI::App* const wait = parser->add_subcommand("wait", "Return once a rule has fired");
  CLI::App* const list =
      parser->add_subcommand("list", "List the rules, and how often each has fired");
  CLI::App* const clear =
      parser->add_subcommand("clear", "Remove all rules, which brings back ports and devices");

  const std::string help =
      "The fabric. By default the whole cluster, or outside one that of SOFTHCA_FABRIC, else "
      "'default'";
  const auto to_add = add_selection_options(*add, help);
  const auto to_list = add_selection_options(*list, "Only this fabric");
  const auto to_clear = add_selection_options(*clear, help);
  const auto operands = std::make_shared<Words>();
  add->add_option("RULE", *operands, "One action and any matchers, with commas between")
      ->required();
  remove->add_option("ID", *operands, "What 'softhca fault add' printed")->required();
  const auto awaited = std::make_shared<FaultWait>();
  wait->add_option("ID", awaited->id, "What 'softhca fault add' printed")->required();
  wait->add_option("--timeout", awaited->timeout,
                   "Give up with status 124 after this time, such as 10s. By default never")
      ->type_name("TIME");
  wait->add_option("--count", awaited->count, "Wait until it has fired so many times")
      ->type_name("N");
  const CLI::Option* const as_json = list->add_flag("--json")->description("Print JSON");

  const auto execute = [=](const Words&) {
    if (add->parsed()) return add_faults(within_own_fabric(*to_add), *operands);
    if (remove->parsed()) return remove_faults(*operands);
    if (wait->parsed()) return wait_for_fault(*awaited);
    if (list->parsed()) return list_faults(FaultSession{*to_list}, as_json->as<bool>());
    return clear_faults(FaultSession{within_own_fabric(*to_clear)});
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
