#pragma once

#include <string>
#include <vector>

#include "cli/environment.hpp"
#include "cli/memory_file.hpp"

namespace softhca::cli {

/// Collects the checker's findings from all the processes below this one.
class FindingsTally {
 public:
  FindingsTally();

  /// Call in a process that holds our descriptor and outlives those that get `environment`.
  void announce_in(Environment& environment) const;
  /// One for each finding, in the form of check/tally.hpp.
  std::vector<std::string> entries() const;

 private:
  MemoryFile file_;
};

}  // namespace softhca::cli
