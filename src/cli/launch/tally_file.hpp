#pragma once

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
  void announce_in(Environment& environment) const;
  /// Nothing can be added afterwards.
  std::vector<std::string> take_entries();

 private:
  const char* variable_;
  MemoryFile file_;
};

}  // namespace softhca::cli
