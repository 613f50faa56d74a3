#pragma once

#include <string>
#include <vector>

#include "cli/environment.hpp"
#include "cli/memory_file.hpp"
#include "host/reports/tally.hpp"

namespace softhca::cli {

/// Collects what the processes below this one add to a host::Tally.
class TallyFile {
 public:
  explicit TallyFile(const host::TallyKind& kind) : variable_{kind.variable}, file_{kind.label} {}

  /// Call in a process that outlives those that get `environment`. It gains a descriptor for them
  /// to inherit.
  void announce_in(Environment& environment) const;
  /// Nothing can be added afterwards.
  std::vector<std::string> take_entries();

 private:
  const char* variable_;
  MemoryFile file_;
};

}  // namespace softhca::cli
