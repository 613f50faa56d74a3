// How `softhca run` learns of the findings in its process tree: each process appends a line for
// each, of the form "CHECK" or "CHECK at PLACE", to a memory file of every `run` above it.
#pragma once

namespace softhca::check {

inline constexpr int kFindingsExitStatus = 66;

/// The files' paths, with colons between.
inline constexpr const char* kTallyVariable = "SOFTHCA_CHECK_TALLY";
inline constexpr const char* kTallyName = "softhca-check-tally";

}  // namespace softhca::check
