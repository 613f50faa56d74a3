#pragma once

#include <fcntl.h>

#include <sstream>
#include <string>
#include <vector>

#include "cli/launch/environment.hpp"
#include "cli/launch/memory_file.hpp"
#include "runtime/observe/tally.hpp"

namespace softhca::cli {

/// Collects what the processes below this one add to a runtime::Tally.
class TallyFile {
 public:
  explicit TallyFile(const runtime::TallyKind& kind)
      : variable_{kind.variable}, file_{kind.label} {}

  /// Call in a process that outlives those that get `environment`. It gains a descriptor for them
  /// to inherit.
  void announce_in(Environment& environment) const {
    std::string paths = file_.make_path_for_descendants();
    if (const char* outer = std::getenv(variable_)) paths += fmt::format(":{}", outer);
    environment[variable_] = paths;
  }

  /// For this process's own use.
  std::string path() const { return file_.own_path(); }

  /// Nothing can be added afterwards.
  std::vector<std::string> take_entries() {
    fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW);
    std::vector<std::string> entries;
    std::istringstream file{file_.contents()};
    for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
    return entries;
  }

 private:
  const char* variable_;
  MemoryFile file_;
};

}  // namespace softhca::cli
