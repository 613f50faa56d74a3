#include "cli/findings_tally.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include <fmt/format.h>

#include "check/tally.hpp"

namespace softhca::cli {

FindingsTally::FindingsTally() : file_{check::kTallyName} {}

/// A path reaches even the descendants of a program that closes descriptors it does not know.
void FindingsTally::announce_in(Environment& environment) const {
  std::string paths = fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
  if (const char* outer = std::getenv(check::kTallyVariable)) paths += fmt::format(":{}", outer);
  environment[check::kTallyVariable] = paths;
}

std::vector<std::string> FindingsTally::entries() const {
  std::vector<std::string> found;
  std::ifstream lines{fmt::format("/proc/self/fd/{}", file_.get())};
  for (std::string line; std::getline(lines, line);) found.push_back(line);
  return found;
}

}  // namespace softhca::cli
