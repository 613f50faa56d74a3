// What we add to CLI11: the shared options, suggestions, and a program that passes through intact.
#pragma once

#include <memory>
#include <span>

#include "cli/command.hpp"
#include "cli/environment.hpp"

namespace softhca::cli {

/// Lays out the help of the parser that gets it, and of subcommands that are added afterwards.
std::shared_ptr<CLI::FormatterBase> make_help_formatter();

/// Puts `operands` at the end of the usage line in the help of `parser`.
void show_operands(CLI::App& parser, const std::string& operands);

/// Gives `parser` every option of run_options().
void add_run_options(CLI::App& parser);

/// Those of the options that add_run_options() added which were on the command line.
Choices chosen_run_options(const CLI::App& parser);

struct CommandLine {
  Words ours;
  Words program;
};

/// Separates the program from our own words, since CLI11 would interpret arguments such as "[a,b]".
/// Throws a Failure for an unknown command or option, or for a missing value.
CommandLine split_command_line(const CLI::App& softhca, std::span<const Command> commands,
                               const Words& words);

}  // namespace softhca::cli
