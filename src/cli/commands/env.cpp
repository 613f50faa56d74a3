// softhca env: prints what `run` would put in the environment, for a POSIX shell to evaluate.
#include <fmt/format.h>

#include "cli/command.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/environment.hpp"
#include "cli/usage.hpp"

namespace softhca::cli {

Command add_env_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand(
      "env", "Print the settings of 'run' as shell exports: eval \"$(softhca env)\"");
  add_run_options(*parser);

  const auto execute = [parser](const Words&) {
    for (const auto& [name, value] : device_environment(chosen_run_options(*parser))) {
      fmt::print("export {}={}\n", name, quote_for_shell(value));
    }
    return 0;
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
