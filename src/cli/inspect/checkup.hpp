// What `softhca doctor` looks at.
#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"

namespace softhca::cli {

struct Diagnosis {
  enum class Level { kOk, kWarning, kProblem };

  Level level;
  std::string check;
  std::string detail;
  std::string advice;
};

std::vector<Diagnosis> check_machine(const Settings& settings);
/// Reads the program's file, and never runs it.
Diagnosis check_program(const std::string& name);

}  // namespace softhca::cli
