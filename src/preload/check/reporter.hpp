#pragma once

#include <map>

#include "config/settings.hpp"
#include "preload/check/findings.hpp"
#include "preload/check/suppressions.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/observe/tally.hpp"

namespace softhca::check {

/// Says findings: in the log, in the file of --check-json, and to `softhca run`.
class Reporter {
 public:
  explicit Reporter(const Settings& settings);

  void report(const Finding& finding);
  void report_out_of_memory() { log_.notice("--check ran out of memory, and stopped checking"); }

  /// Whether there was a finding that no `softhca run` has heard of. Then only this process's own
  /// exit status can tell of it.
  bool has_untallied_findings() const { return has_untallied_findings_; }

 private:
  struct Located {
    std::string_view role;
    std::vector<Frame> frames;
  };

  void print(const Finding& finding, std::span<const Located> traces);
  void write_json(const Finding& finding, std::span<const Located> traces);
  void tally(const Finding& finding, std::span<const Frame> frames);

  runtime::Log log_;
  std::string json_file_;
  runtime::Tally tally_{runtime::kFindingsTally};
  Suppressions suppressions_;
  Symbolizer symbolizer_;
  std::map<Check, unsigned> counts_;
  bool has_untallied_findings_ = false;
};

}  // namespace softhca::check
