#include <array>
#include <csignal>
#include <iostream>

#include "cli/command.hpp"
#include "cli/failure.hpp"
#include "cli/usage.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

/// Defining every option takes longer than starting a program, so this stops at the command that
/// is named. `complete` and `manual` describe the others, and must therefore follow them.
std::vector<Command> add_commands(CLI::App& softhca, const Words& words) {
  constexpr std::array kAdders{
      add_run_command,    add_cluster_command,     add_on_command,    add_env_command,
      add_demo_command,   add_doctor_command,      add_ps_command,    add_top_command,
      add_stat_command,   add_explain_command,     add_fault_command, add_firmware_command,
      add_sweep_command,  add_sim_command,         add_block_command, add_complete_command,
      add_manual_command, add_device_tree_command,
  };
  std::vector<Command> commands;
  for (const auto add : kAdders) {
    const Command& command = commands.emplace_back(add(softhca));
    if (!words.empty() && words.front() == command.parser->get_name()) break;
  }
  return commands;
}

int dispatch(Words words) {
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }

  CLI::App softhca{"An RDMA adapter made of software: no hardware, root or kernel module.",
                   "softhca"};
  softhca.formatter(make_help_formatter());
  softhca.set_help_flag("-h,--help", "Show this help");
  softhca.set_version_flag("--version", "softhca " SOFTHCA_VERSION, "Show the version");
  softhca.group("Commands");

  const std::vector<Command> commands = add_commands(softhca, words);
  softhca.footer("'softhca COMMAND --help' lists the options of a command.");

  const CommandLine line = split_command_line(softhca, words);
  try {
    softhca.parse(Words{line.ours.rbegin(), line.ours.rend()});  // CLI11 takes them last first.
  } catch (const CLI::Success& help_or_version) {
    return softhca.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw usage_error("{}", escaped(error.what()));
  }

  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.execute(line.program);
  }
  std::cerr << softhca.help();
  return static_cast<int>(ExitStatus::kUsage);
}

/// A write beyond `ulimit -f` then fails, and can be reported. Unlike SIG_IGN, a handler is not
/// passed on to the programs that we run.
void outlive_file_size_limit() {
  if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace
}  // namespace softhca::cli

int main(int argc, char** argv) {
  softhca::cli::outlive_file_size_limit();
  return softhca::cli::exit_status_of(
      [&] { return softhca::cli::dispatch({argv + std::min(argc, 1), argv + argc}); });
}
