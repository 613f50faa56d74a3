// One run of a sweep, and how it ended.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace softhca::cli {

enum class Verdict { kPassed, kFailed, kFinding, kCrashed, kHung };

struct Trial {
  /// Such as "seed 7".
  std::string name;
  /// The whole command: `softhca run`, its options and the program.
  std::vector<std::string> command;
  /// Where the sweep makes calls fail, a program that then reports an error has done well.
  bool may_fail = false;

  Verdict verdict = Verdict::kPassed;
  /// Such as "exit status 1".
  std::string ending;
  /// The last part of standard output and standard error together, unless it passed.
  std::string output;
  /// What the checker found, as entries of runtime::kFindingsTally.
  std::vector<std::string> findings;
  std::chrono::duration<double> time{};
  bool has_run = false;

  bool is_bad() const {
    return verdict != Verdict::kPassed && (verdict != Verdict::kFailed || !may_fail);
  }
};

struct TrialLimits {
  unsigned jobs = 1;
  std::chrono::nanoseconds time{};
  bool has_own_network = false;
};

/// Runs the trials, and calls `on_finished` after each. No process of a trial outlives it. Returns
/// the signal that cut the work short, or 0.
int run_trials(std::span<Trial> trials, const TrialLimits& limits,
               const std::function<void(const Trial&)>& on_finished);

}  // namespace softhca::cli
