// How `softhca run` hears from its process tree: each process appends entries, which end in a null
// byte, to a memory file of every `run` above it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tl/expected.hpp>

namespace softhca::runtime {

struct TallyKind {
  /// Holds the files' paths, of the form /proc/PID/fd/N, with colons between.
  const char* variable;
  const char* label;
};

/// This file is a FaultTable, which has no entries of that kind.
inline constexpr TallyKind kFaultTally{"SOFTHCA_FAULT_TALLY", "softhca-fault-table"};
/// An entry is "KIND made at PLACE", for objects that a process did not destroy.
inline constexpr TallyKind kLeakTally{"SOFTHCA_LEAK_TALLY", "softhca-leak-tally"};
/// An entry is "CHECK" or "CHECK at PLACE".
inline constexpr TallyKind kFindingsTally{"SOFTHCA_CHECK_TALLY", "softhca-check-tally"};

class Tally {
 public:
  explicit Tally(const TallyKind& kind);

  /// Whether this process descends from a `run` that keeps one.
  bool is_kept() const { return !paths_.empty(); }
  /// The nearest `run` comes first.
  std::vector<std::string> reachable_paths() const;
  /// Succeeds if any `run` has heard. The error says why none has.
  tl::expected<void, std::string> add(std::string_view entry) const;

 private:
  const char* label_;
  std::string paths_;
};

}  // namespace softhca::runtime
