// softhca run: becomes the program, so that its pid, signals and exit status are the program's.
#include "cli/child.hpp"
#include "cli/command.hpp"
#include "cli/environment.hpp"
#include "cli/failure.hpp"
#include "cli/usage.hpp"

namespace softhca::cli {

Command add_run_command(CLI::App& softhca) {
  CLI::App* const parser =
      softhca.add_subcommand("run", "Run a program, and its children, with the device softhca0");
  add_run_options(*parser);
  show_operands(*parser, "-- PROGRAM [ARG...]");

  const auto execute = [parser](const Words& program) -> int {
    const Choices choices = chosen_run_options(*parser);
    if (program.empty()) {
      throw Failure{ExitStatus::kUsage,
                    "no program to run; the form is: softhca run [OPTION...] -- PROGRAM [ARG...]"};
    }
    become_program(program, device_environment(choices));
  };
  return {.parser = parser, .takes_program = true, .execute = execute};
}

}  // namespace softhca::cli
