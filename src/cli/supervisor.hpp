#pragma once

#include <string>
#include <vector>

#include "cli/environment.hpp"

namespace softhca::cli {

/// Runs `program` as a child, passes signals on to it, and then reports on the fault rules of its
/// whole process tree. Ends as the program did: with its status, or by its signal.
int supervise(const std::vector<std::string>& program, Environment environment);

}  // namespace softhca::cli
