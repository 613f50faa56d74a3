// What `softhca sweep` says about its runs.
#pragma once

#include "cli/sweep/trial.hpp"

namespace softhca::cli {

/// Groups the runs that ended alike, and gives the command that repeats one of each group.
std::string summarise_sweep(std::span<const Trial> trials);

std::string junit_of_sweep(std::span<const Trial> trials, std::string_view program);

/// The command that repeats `trial`, quoted for a shell.
std::string repetition_of(const Trial& trial);

}  // namespace softhca::cli
