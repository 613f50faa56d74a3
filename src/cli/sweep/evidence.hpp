// The stacks of a run that has crashed or hung.
#pragma once

#include <sys/types.h>

#include <map>

#include "cli/sweep/trial.hpp"
#include "preload/check/symbolizer.hpp"
#include "runtime/observe/run_journal.hpp"

namespace softhca::cli {

class EvidenceReader {
 public:
  std::vector<Crash> of_crashes(const runtime::RunJournal& journal);
  /// Looks at the living descendants of `root` that have used the device.
  Evidence of_hang(pid_t root, const runtime::RunJournal& journal);

 private:
  /// `maps` is the text of the process's /proc/PID/maps.
  std::vector<check::Frame> frames_of(std::span<const std::uint64_t> return_addresses,
                                      std::string_view maps);
  const std::vector<check::Frame>& frames_at(const std::string& module, std::uintptr_t offset);

  check::Symbolizer symbolizer_;
  std::map<std::pair<std::string, std::uintptr_t>, std::vector<check::Frame>> known_;
};

}  // namespace softhca::cli
