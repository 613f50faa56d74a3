// softhca run: becomes the program, so that its pid, signals and exit status are the program's.
// With fault rules or --check it stays as the parent, to report on them.
#include "cli/command.hpp"
#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/environment.hpp"
#include "cli/launch/supervisor.hpp"
#include "cli/usage.hpp"
#include "runtime/observe/tally.hpp"

namespace softhca::cli {

Command add_run_command(CLI::App& softhca) {
  CLI::App* const parser =
      softhca.add_subcommand("run", "Run a program, and its children, with the device softhca0");
  add_run_options(*parser);
  pass_through(*parser, "-- PROGRAM [ARG...]");

  const auto execute = [parser](const Words& program) -> int {
    const Choices choices = chosen_run_options(*parser);
    if (program.empty()) {
      throw usage_error(
          "no program to run; the form is: softhca run [OPTION...] -- PROGRAM [ARG...]");
    }
    const Environment environment = device_environment(choices);
    // What comes from an outer `run` has its supervisor already.
    const auto is_ours = [&](const char* option, const runtime::TallyKind& tally) {
      return choices.contains(option) || std::getenv(tally.variable) == nullptr;
    };
    const SupervisorReports reports{
        .faults = environment.contains("SOFTHCA_FAULT") && is_ours("--fault", runtime::kFaultTally),
        .findings =
            checked_settings(choices).checks && is_ours("--check", runtime::kFindingsTally)};
    if (reports.faults || reports.findings) return supervise(program, environment, reports);
    become_program(program, environment);
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
