// softhca fault: adds, lists and clears the fault rules of running processes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/failure.hpp"
#include "cli/inspect/processes.hpp"
#include "cli/inspect/table.hpp"
#include "cli/usage.hpp"
#include "config/settings.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "core/faults/fault_rule.hpp"
#include "runtime/observe/control_requests.hpp"

namespace softhca::cli {
namespace {

/// Harm stays within one fabric, unless the user names the processes.
ProcessSelection within_own_fabric(ProcessSelection selection) {
  if (!selection.fabric.empty() || !selection.pids.empty()) return selection;
  selection.fabric = inherited("SOFTHCA_FABRIC");
  if (selection.fabric.empty()) selection.fabric = Settings{}.fabric;
  return selection;
}

int add_faults(const ProcessSelection& selection, const Words& arguments) {
  constexpr std::size_t kLongestRule = 1024;
  Words rules;
  for (const std::string& argument : arguments) {
    const std::vector<std::string_view> parts = split(argument, kFaultSeparator);
    rules.insert(rules.end(), parts.begin(), parts.end());
    if (parts.empty()) rules.push_back(argument);  // The parser says what is wrong with it.
  }
  for (const std::string& text : rules) {
    if (text.size() > kLongestRule) {
      throw usage_error("the rule is too long: the limit is {} bytes", kLongestRule);
    }
    usable(adapter::parse_fault_rule(text), quote_word(text));
  }
  const std::string request{selection.pids.empty() ? runtime::control_request::kAddFabricFault
                                                   : runtime::control_request::kAddFault};
  bool all_answered = true;
  for (const std::string& text : rules) {
    const auto answers = ask_processes(selection, request + text);
    all_answered &= warn_of_unresponsive(answers);
    Words takers;
    for (const Json& process : answers) {
      if (!process.value("added", false)) continue;
      takers.push_back(
          printable(fmt::format("{} ({}, {})", cell_of(process, "pid"), cell_of(process, "command"),
                                cell_of(process, "device"))));
    }
    if (takers.empty()) {
      const std::string where =
          selection.fabric.empty() ? "" : " on fabric " + quote_word(selection.fabric);
      throw command_error("no process{} took {}; 'softhca ps' lists processes and devices", where,
                          quote_word(text));
    }
    fmt::print("Added {} to process {}\n", quote_word(text), fmt::join(takers, ", "));
  }
  return all_answered ? 0 : 1;
}

int list_faults(const ProcessSelection& selection, bool as_json) {
  const auto processes = ask_processes(selection, runtime::control_request::kCounters);
  warn_of_unresponsive(processes);
  Json faults = Json::array();
  Table table{{"PID", "COMMAND", "DEVICE", "RULE", "MATCHED", "FIRED", "SEED"}};
  for (const Json& process : processes) {
    for (Json fault : process.at("faults")) {
      for (const char* key : {"pid", "command", "device", "seed"}) fault[key] = process.at(key);
      Table::Row row;
      for (const char* key : {"pid", "command", "device", "rule", "matched", "fired", "seed"}) {
        row.push_back(cell_of(fault, key));
      }
      table.add(row);
      faults.push_back(fault);
    }
  }
  if (as_json) {
    print_json({{"faults", faults}});
  } else {
    fmt::print("{}", table.empty() ? "No process has a fault rule.\n" : table.text());
  }
  return 0;
}

}  // namespace

Command add_fault_command(CLI::App& softhca) {
  CLI::App* const parser =
      softhca.add_subcommand("fault", "Add, list or clear the fault rules of running processes");
  parser->require_subcommand(1);
  const std::string words = fmt::format("In a rule, {}. The guide faults.md says what each does.",
                                        adapter::describe_rule_words());
  parser->footer(wrap_words(words, kHelpWidth));
  CLI::App* const add =
      parser->add_subcommand("add", "Add rules, such as drop=1% or port-down,for=2s");
  CLI::App* const list =
      parser->add_subcommand("list", "List the rules, and how often each has fired");
  CLI::App* const clear =
      parser->add_subcommand("clear", "Remove all rules, which brings back ports and devices");

  const std::string help = "The fabric. By default that of SOFTHCA_FABRIC, else 'default'";
  const auto to_add = add_selection_options(*add, help);
  const auto to_list = add_selection_options(*list, "Only this fabric");
  const auto to_clear = add_selection_options(*clear, help);
  const auto rules = std::make_shared<Words>();
  add->add_option("RULE", *rules, "One action and any matchers, with commas between")->required();
  const CLI::Option* const as_json = list->add_flag("--json")->description("Print JSON");

  const auto execute = [=](const Words&) {
    if (add->parsed()) return add_faults(within_own_fabric(*to_add), *rules);
    if (list->parsed()) return list_faults(*to_list, as_json->as<bool>());
    const auto answers =
        ask_processes(within_own_fabric(*to_clear), runtime::control_request::kClearFaults);
    return warn_of_unresponsive(answers) ? 0 : 1;
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
