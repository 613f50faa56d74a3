// softhca sim: runs the transport and its congestion control on a simulated network.
#include <cerrno>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/command.hpp"
#include "cli/failure.hpp"
#include "cli/report_file.hpp"
#include "cli/status_line.hpp"
#include "cli/usage.hpp"
#include "core/base/words.hpp"
#include "os/clock.hpp"
#include "os/users_file.hpp"
#include "sim/built_in.hpp"
#include "sim/experiment.hpp"
#include "sim/report/presentation.hpp"
#include "sim/scenario_file.hpp"

namespace softhca::cli {
namespace {

using sim::kBuiltInScenarios;
constexpr std::size_t kLargestScenarioFile = 16 << 20;

/// An option that stands for a key of the scenario.
struct Shorthand {
  const char* option;
  const char* key;
  const char* placeholder;
  const char* help;
};

constexpr Shorthand kShorthands[] = {
    {"--cc", "cc", "ALGO[,ALGO...]",
     "none, dcqcn (the default), ldcp, dip or swift. Several are run in turn and compared"},
    {"--seed", "seed", "N", "The same seed gives the same output. By default 1"},
    {"--duration", "duration", "TIME", "How long to simulate, such as 200ms"},
    {"--warmup", "warmup", "TIME", "How much of the start to leave out of the figures"},
    {"--rate", "topology.rate", "RATE", "Of every cable, such as 100gbit"},
    {"--size", "flows.size", "BYTES", "Of every flow, such as 1MB"},
};

std::uint32_t chosen_count(const CLI::App& parser, const std::string& option,
                           std::uint32_t fallback, std::uint32_t greatest) {
  const std::optional<std::string> text = last_value(parser, option);
  return text ? usable(parse_whole_number(*text, 1, greatest), option) : fallback;
}

std::string why_no_scenario(const std::string& path, int error) {
  if (error != ENOENT) return cannot_read(path, error);
  return fmt::format("{} is neither a file nor {}{}", quote_word(path),
                     list_alternatives(kBuiltInScenarios), did_you_mean(path, kBuiltInScenarios));
}

std::string scenario_text(const CLI::App& parser, const std::string& name) {
  const auto forbid = [&](std::initializer_list<const char*> options) {
    for (const char* option : options) {
      if (parser.count(option) == 0) continue;
      throw usage_error("{} does not apply to {}", option, quote_word(name));
    }
  };
  if (name == "fat-tree") {
    forbid({"--senders"});
    return sim::fat_tree_scenario(chosen_count(parser, "--hosts", 128, sim::kMostHosts),
                                  chosen_count(parser, "--flows", 1000, sim::kMostFlows));
  }
  if (name != "incast" && name != "dumbbell") {
    std::string text =
        usable(read_users_file(name, "a scenario", kLargestScenarioFile, why_no_scenario));
    forbid({"--senders", "--hosts", "--flows"});
    return text;
  }
  forbid({"--hosts"});
  const bool is_incast = name == "incast";
  const std::uint32_t senders = is_incast
                                    ? chosen_count(parser, "--senders", 8, sim::kMostHosts - 1)
                                    : chosen_count(parser, "--senders", 4, sim::kMostHosts / 2);
  const std::uint32_t flows = chosen_count(parser, "--flows", senders, sim::kMostFlows);
  return is_incast ? sim::incast_scenario(senders, flows) : sim::dumbbell_scenario(senders, flows);
}

std::vector<sim::Override> chosen_overrides(const CLI::App& parser, bool is_built_in) {
  std::vector<sim::Override> overrides;
  // The warm-up of a built-in scenario waits for endless flows to settle.
  if (is_built_in && parser.count("--size") != 0) overrides.push_back({"warmup", "0s", "--size"});
  for (const Shorthand& shorthand : kShorthands) {
    const Words& values = parser.get_option(shorthand.option)->results();
    if (values.empty()) continue;
    const bool is_list = std::string_view{shorthand.key} == "cc";
    overrides.push_back({shorthand.key,
                         is_list ? fmt::to_string(fmt::join(values, ",")) : values.back(),
                         shorthand.option});
  }
  if (parser.count("--no-pfc") != 0) overrides.push_back({"switch.pfc", "false", "--no-pfc"});
  for (const std::string& rule : parser.get_option("--fault")->results()) {
    overrides.push_back({"faults", rule, "--fault"});
  }
  for (const std::string& setting : parser.get_option("--set")->results()) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      throw usage_error("--set: {} is not KEY=VALUE", quote_word(setting));
    }
    overrides.push_back({setting.substr(0, equals), setting.substr(equals + 1), "--set"});
  }
  return overrides;
}

/// Says how far the runs have got, once they have proved to be long ones.
std::vector<sim::Outcome> run_each_algorithm(const sim::Scenario& scenario) {
  StatusLine line;
  const Instant start = now();
  Instant next = start + (line.is_terminal() ? 1s : 5s);
  std::vector<sim::Outcome> outcomes;
  outcomes.reserve(scenario.algorithms.size());
  for (const Algorithm algorithm : scenario.algorithms) {
    const auto show_progress = [&](double done) {
      if (now() < next) return;
      next = now() + (line.is_terminal() ? 200ms : 5s);
      line.show(fmt::format("softhca sim: {} {:.0f}% after {} s", name_of(algorithm), 100 * done,
                            (now() - start) / 1s));
    };
    outcomes.push_back(sim::run_experiment(scenario, algorithm, show_progress));
  }
  return outcomes;
}

void warn_of_idle_rules(const sim::Scenario& scenario, const sim::Outcome& outcome) {
  for (std::size_t i = 0; i < scenario.faults.size(); ++i) {
    if (outcome.fault_firings[i] != 0) continue;
    fmt::print(stderr, "softhca: fault rule {} never fired with {}\n",
               quote_word(scenario.faults[i].text), name_of(outcome.algorithm));
  }
}

int simulate(const CLI::App& parser) {
  const std::optional<std::string> name = last_value(parser, "SCENARIO");
  if (!name) {
    throw usage_error("no scenario; name a TOML file, or {}", list_alternatives(kBuiltInScenarios));
  }
  const std::string text = scenario_text(parser, *name);
  const bool is_built_in = std::ranges::count(kBuiltInScenarios, *name) != 0;
  const std::vector<sim::Override> overrides = chosen_overrides(parser, is_built_in);
  const sim::Scenario scenario = usable(sim::parse_scenario(text, *name, overrides));
  if (parser.count("--print") != 0) {
    if (!overrides.empty()) {
      throw usage_error("--print shows the scenario as it is, without {}; edit what it prints",
                        overrides.back().origin);
    }
    fmt::print("{}", text);
    return 0;
  }

  std::optional<ReportFile> report;
  if (const auto path = last_value(parser, "--report")) report.emplace(*path, *name, "scenario");
  const std::vector<sim::Outcome> outcomes = run_each_algorithm(scenario);
  for (const sim::Outcome& outcome : outcomes) warn_of_idle_rules(scenario, outcome);
  const auto present = parser.count("--json") != 0 ? sim::to_json : sim::to_text;
  fmt::print("{}", present(scenario, outcomes));
  if (report) report->write(sim::to_html(scenario, outcomes));
  return 0;
}

}  // namespace

Command add_sim_command(CLI::App& softhca) {
  CLI::App* const parser =
      softhca.add_subcommand("sim", "Try congestion control on a simulated network");
  const auto add = std::bind_front(add_option, std::ref(*parser));
  add("SCENARIO", "", "incast, dumbbell, fat-tree, or a TOML file");
  add("--senders", "N", "For incast (by default 8) and dumbbell (4)")->take_last();
  add("--hosts", "N", "For fat-tree: 16, 54, 128 (the default), 250, 432, 686, 1024...")
      ->take_last();
  add("--flows", "N", "In all. By default one for each sender, or 1000 on a fat tree")->take_last();
  for (const Shorthand& shorthand : kShorthands) {
    add(shorthand.option, shorthand.placeholder, shorthand.help)->take_all();
  }
  add("--no-pfc", nullptr, "Switches drop what does not fit, and never pause a sender");
  add("--fault", "RULE", "A packet fault as for run, such as drop=1%,after=2ms. Repeatable")
      ->take_all();
  add("--set", "KEY=VALUE", "Change any key of the scenario, such as switch.buffer=1MB. Repeatable")
      ->take_all();
  add("--json", nullptr, "Print the results as JSON");
  add("--report", "FILE.html", "Also write a page with plots, which needs no network")->take_last();
  add("--print", nullptr, "Print the scenario as TOML, to start your own from, and do not run");
  return {.parser = parser, .execute = [parser](const Words&) { return simulate(*parser); }};
}

}  // namespace softhca::cli
