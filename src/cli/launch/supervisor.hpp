#pragma once

#include <string>
#include <vector>

#include "cli/launch/environment.hpp"

namespace softhca::cli {

/// What a supervisor reports on.
struct SupervisorReports {
  bool faults = false;
  bool findings = false;
};

/// Runs `program` as a child, passes signals on to it, and then reports on its whole process tree.
/// Unless the checker has findings, it ends as the program did: with its status, or by its signal.
int supervise(const std::vector<std::string>& program, Environment environment,
              SupervisorReports reports);

}  // namespace softhca::cli
