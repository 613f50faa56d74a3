// softhca cluster: builds hosts and rails out of namespaces, and runs a command among them.
#include <cstring>
#include <filesystem>

#include <fmt/format.h>

#include "cli/cluster/init.hpp"
#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/switch/switch_table.hpp"
#include "cli/usage.hpp"
#include "config/built_in_profiles.hpp"
#include "config/cluster_file.hpp"
#include "core/base/words.hpp"
#include "os/users_file.hpp"
#include "runtime/observe/profile_source.hpp"

namespace softhca::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kClusterFileOperand = "FILE.toml";
constexpr std::string_view kClusterForm =
    "the form is: softhca cluster [OPTION...] [FILE.toml] -- COMMAND [ARG...]";

/// What names the profile from any directory. A relative path starts at `directory`.
Parsed<std::string> find_profile_from(const fs::path& directory, std::string_view name) {
  if (name.empty()) return is_not(name, "the name of a profile or a file");
  if (adapter::find_built_in_profile(name) != nullptr) return std::string{name};
  const fs::path file = directory / name;
  std::error_code ignored;
  if (fs::exists(file, ignored) && !fs::is_regular_file(file, ignored)) {
    return is_not(name, "a regular file, which each process could read");
  }
  return runtime::load_profile(file).map(
      [&](const adapter::Profile&) { return fs::absolute(file).native(); });
}

std::string read_cluster_text(const std::string& file) {
  constexpr std::size_t kLongestFile = 1 << 20;
  const auto explain = [](const std::string& path, int error) {
    return fmt::format("cannot read the cluster file {}: {}; {}", quote_word(path),
                       std::strerror(error), kClusterForm);
  };
  return usable(read_users_file(file, "a cluster file", kLongestFile, explain));
}

/// Without "--", the first word of the command is taken for the cluster file.
bool is_meant_as_program(const std::string& operand, bool lacks_command) {
  if (equal_ignoring_case(fs::path{operand}.extension().native(), ".toml")) return false;
  std::error_code ignored;
  const bool is_file_here = operand.find('/') == std::string::npos && fs::exists(operand, ignored);
  return lacks_command || find_program(is_file_here ? "./" + operand : operand).has_value();
}

std::optional<std::uint32_t> chosen_count(const CLI::App& parser, const char* option,
                                          std::uint32_t most) {
  const auto text = last_value(parser, option);
  if (!text) return std::nullopt;
  return usable(parse_whole_number(*text, 1, most), option);
}

/// An option goes before the file, and the file before a variable.
Cluster chosen_cluster(const CLI::App& parser, std::optional<sim::RailSettings>& rail_settings) {
  std::optional<double> rate;
  if (const auto text = last_value(parser, "--rate"))
    rate = usable(parse_cable_rate(*text), "--rate");
  const auto file = last_value(parser, kClusterFileOperand);
  const fs::path directory = fs::path{file.value_or("")}.parent_path();
  const ClusterReading reading{
      .hosts = chosen_count(parser, "--hosts", kMostHosts),
      .rails = chosen_count(parser, "--rails", kMostRails),
      .find_profile = [&](std::string_view name) { return find_profile_from(directory, name); },
      .read_switch =
          [&](const TableReader& table) { rail_settings = read_switch_table(table, rate); }};
  Cluster cluster = usable(parse_cluster(file ? read_cluster_text(*file) : "version = 1",
                                         escaped(file.value_or("")), reading));
  if (rail_settings) usable(check_switch(*rail_settings, cluster), escaped(file.value_or("")));

  const std::string variable = inherited("SOFTHCA_FIRMWARE");
  if (const auto firmware = last_value(parser, "--firmware")) {
    cluster.firmware = usable(find_profile_from({}, *firmware), "--firmware");
    for (auto& [number, host] : cluster.host_overrides) host.firmware.reset();
  } else if (cluster.firmware.empty() && !variable.empty()) {
    cluster.firmware = usable(find_profile_from({}, variable), "SOFTHCA_FIRMWARE");
  }
  return cluster;
}

/// Gives the job its switch, and timeouts that suit the rate.
void add_switch(const CLI::App& parser, const sim::RailSettings& rail_settings, ClusterJob& job) {
  const double slowdown = slowdown_at(rail_settings.rate);
  if (slowdown > 1 && !is_in_force(job.choices, "--timeout-scale")) {
    job.choices["--timeout-scale"] = fmt::to_string(slowdown);
  }
  // A fault rule may name a device that exists only inside the cluster.
  Choices without_rules = job.choices;
  without_rules.erase("--fault");
  const Settings settings = checked_settings(without_rules);
  const adapter::Profile profile = usable(runtime::load_profile(job.cluster.firmware));
  job.rail_switch = SwitchJob{.settings = rail_settings,
                              .roce_port = settings.port,
                              .title = fmt::format("A cluster of {} host{}", job.cluster.hosts,
                                                   job.cluster.hosts == 1 ? "" : "s"),
                              .algorithm = settings.algorithm.value_or(profile.default_algorithm)};
  if (const auto report = last_value(parser, "--report")) {
    job.rail_switch->report.emplace(*report, last_value(parser, kClusterFileOperand).value_or(""),
                                    "cluster file");
  }
}

}  // namespace

Command add_cluster_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand(
      "cluster", "Build hosts and rails on this machine, and run a command on the first host");
  add_option(*parser, "--hosts", "N",
             fmt::format("How many hosts, called host0, host1, ... By default 2, and at most {}",
                         kMostHosts))
      ->take_last();
  add_option(*parser, "--rails", "N",
             fmt::format("How many rails. Rail N is the interface railN and the device softhcaN "
                         "on each host. By default 1, and at most {}",
                         kMostRails))
      ->take_last();
  const CLI::Option* const each =
      add_option(*parser, "--each", nullptr,
                 "Run the command on every host, with lines labelled. The first failure ends all");
  add_option(*parser, "--rate", "RATE",
             "Pass the rails through the modelled switch at this rate, such as 1gbit, with its "
             "buffers, ECN and PFC")
      ->take_last();
  add_option(*parser, "--report", "FILE.html", "Write a page with plots of that switch")
      ->take_last();
  const CLI::Option* const print =
      add_option(*parser, "--print", nullptr, "Print the cluster as TOML, and run nothing");
  add_run_options(*parser);
  add_option(*parser, kClusterFileOperand, "",
             "Describes hosts that differ, profiles, MTUs, subnets and the switch");
  pass_through(*parser, "-- COMMAND [ARG...]");
  parser->footer(wrap_words(
      "The options of run apply on every host. 'softhca on HOST PROGRAM' runs a program on another "
      "host, and mpirun finds the hosts by itself. The guide cluster.md has the rest.",
      kHelpWidth));

  const auto execute = [=](const Words& command) -> int {
    const bool lacks_command = command.empty() && !print->as<bool>();
    const auto operand = last_value(*parser, kClusterFileOperand);
    if (operand && is_meant_as_program(*operand, lacks_command)) {
      throw usage_error("'--' is missing before {}; {}", quote_word(*operand), kClusterForm);
    }
    if (lacks_command) throw usage_error("no command to run; {}", kClusterForm);
    std::optional<sim::RailSettings> rail_settings;
    ClusterJob job{.cluster = chosen_cluster(*parser, rail_settings),
                   .choices = chosen_run_options(*parser),
                   .command = command,
                   .is_for_each_host = each->as<bool>()};
    job.choices.erase("--firmware");
    if (!rail_settings && parser->count("--report") != 0) {
      throw usage_error("--report needs --rate, since it plots the modelled switch");
    }
    if (print->as<bool>()) {
      fmt::print("{}{}", format_cluster(job.cluster),
                 rail_settings ? format_switch_table(*rail_settings) : "");
      return 0;
    }
    if (rail_settings) add_switch(*parser, *rail_settings, job);
    run_cluster(job);
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
