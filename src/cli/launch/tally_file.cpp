#include "cli/launch/tally_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include <fmt/format.h>

namespace softhca::cli {

void TallyFile::announce_in(Environment& environment) const {
  // Scripts take the low numbers for granted.
  constexpr int kOutOfTheWay = 100;
  const int inherited = fcntl(file_.get(), F_DUPFD, kOutOfTheWay);
  std::string paths =
      fmt::format("/proc/{}/fd/{}", getpid(), inherited >= 0 ? inherited : file_.get());
  if (const char* outer = std::getenv(variable_)) paths += fmt::format(":{}", outer);
  environment[variable_] = paths;
}

std::vector<std::string> TallyFile::take_entries() {
  fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW);
  std::vector<std::string> entries;
  std::istringstream file{file_.contents()};
  for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
  return entries;
}

}  // namespace softhca::cli
