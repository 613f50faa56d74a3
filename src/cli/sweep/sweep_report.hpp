// What `softhca sweep` says about its runs.
#pragma once

#include "cli/sweep/trial.hpp"

namespace softhca::cli {

struct SweepRules {
  /// Where the sweep makes calls fail, a program that then reports an error has done well.
  bool expects_failures = false;

  bool condemns(const Trial& trial) const {
    return trial.verdict != Verdict::kPassed &&
           (trial.verdict != Verdict::kFailed || !expects_failures);
  }
};

/// A bar on a terminal, and elsewhere a line for each tenth of the work.
class SweepProgress {
 public:
  explicit SweepProgress(std::size_t total);
  ~SweepProgress();
  SweepProgress(const SweepProgress&) = delete;
  SweepProgress& operator=(const SweepProgress&) = delete;

  void advance(bool has_failed);

 private:
  void draw() const;

  std::size_t total_;
  std::size_t done_ = 0;
  std::size_t failed_ = 0;
  bool is_terminal_;
};

/// Groups the runs that ended alike, and gives the command that repeats one of each group.
std::string summarise_sweep(std::span<const Trial> trials, const SweepRules& rules);

std::string junit_of_sweep(std::span<const Trial> trials, const SweepRules& rules,
                           std::string_view program);

/// The command that repeats `trial`, quoted for a shell.
std::string repetition_of(const Trial& trial);

}  // namespace softhca::cli
