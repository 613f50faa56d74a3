#include "cli/sweep/trial.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <list>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/memory_file.hpp"
#include "cli/launch/tally_file.hpp"
#include "cli/sweep/isolation.hpp"
#include "core/base/quantities.hpp"
#include "os/clock.hpp"

namespace softhca::cli {
namespace {

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc", ignored}) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    if (pid != 0 && parent_of(pid) == getpid()) children.push_back(pid);
  }
  return children;
}

/// Runs the command, and then ends every process that descends from it, even those that have made
/// sessions of their own. Exits as a shell would report the command. SIGTERM cuts it short.
[[noreturn]] void keep_trial(const Trial& trial, const Environment& environment,
                             const sigset_t& original_mask) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child < 0) throw system_call_error("start a process");
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &original_mask, nullptr);
    become_program(trial.command, environment);
  }

  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigaddset(&awaited, SIGTERM);
  int status = SIGKILL;
  for (bool has_ended = false; !has_ended && sigwaitinfo(&awaited, nullptr) != SIGTERM;) {
    for (int any = 0;;) {
      const pid_t reaped = waitpid(-1, &any, WNOHANG);
      if (reaped <= 0) break;
      if (reaped != child) continue;
      has_ended = true;
      status = any;
    }
  }
  while (waitpid(-1, nullptr, WNOHANG) >= 0) {
    const std::vector<pid_t> children = own_children();
    if (children.empty()) break;
    for (const pid_t orphan : children) kill(orphan, SIGKILL);
    for (const pid_t orphan : children) waitpid(orphan, nullptr, 0);
  }
  _exit(shell_status(status));
}

class RunningTrial {
 public:
  RunningTrial(Trial& trial, const TrialLimits& limits, const sigset_t& original_mask)
      : trial_{trial}, limit_{limits.time} {
    const pid_t parent = getpid();
    std::fflush(nullptr);
    keeper_ = fcntl(output_.get(), F_SETFL, O_APPEND) == 0 ? fork() : -1;
    if (keeper_ < 0) throw system_call_error("start a run");
    if (keeper_ > 0) return;

    setsid();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output_.get(), STDOUT_FILENO);
    dup2(output_.get(), STDERR_FILENO);
    try {
      if (const auto obstacle = limits.has_own_network ? enter_own_network() : std::nullopt) {
        throw std::runtime_error{*obstacle};
      }
      // From another user namespace, the sweep's own descriptors may be out of reach.
      Environment environment;
      tally_.announce_in(environment);
      prctl(PR_SET_PDEATHSIG, SIGTERM);
      if (getppid() == parent) keep_trial(trial, environment, original_mask);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "softhca: %s\n", error.what());
    }
    _exit(static_cast<int>(ExitStatus::kBrokenInstallation));
  }

  RunningTrial(const RunningTrial&) = delete;
  RunningTrial& operator=(const RunningTrial&) = delete;
  ~RunningTrial() {
    if (trial_.has_run) return;
    kill(keeper_, SIGTERM);
    waitpid(keeper_, nullptr, 0);
  }

  const Trial& trial() const { return trial_; }

  /// Returns whether the trial has ended.
  bool tend() {
    drop_early_output();
    const auto elapsed = now() - start_;
    int status = 0;
    const bool has_ended = waitpid(keeper_, &status, WNOHANG) == keeper_;
    if (!has_ended && elapsed < limit_) return false;
    if (!has_ended) {
      kill(keeper_, SIGTERM);
      waitpid(keeper_, nullptr, 0);
    }
    trial_.has_run = true;
    trial_.time = elapsed;
    trial_.findings = tally_.take_entries();
    if (has_ended) {
      judge(shell_status(status));
    } else {
      trial_.verdict = Verdict::kHung;
      trial_.ending = "no end within " + format_duration(limit_);
    }
    if (trial_.verdict != Verdict::kPassed) trial_.output = last_output();
    return true;
  }

 private:
  static constexpr off_t kKeptOutput = 64 << 10;

  /// A shell reports its command's signal as 128 and the number, and so do we.
  void judge(int status) {
    const char* signal = status > 128 ? sigabbrev_np(status - 128) : nullptr;
    trial_.ending =
        signal != nullptr ? fmt::format("SIG{}", signal) : fmt::format("exit status {}", status);
    if (signal != nullptr) {
      trial_.verdict = Verdict::kCrashed;
    } else if (!trial_.findings.empty()) {
      trial_.verdict = Verdict::kFinding;
    } else {
      trial_.verdict = status == 0 ? Verdict::kPassed : Verdict::kFailed;
    }
  }

  off_t start_of_kept_output() const {
    struct stat status{};
    fstat(output_.get(), &status);
    return std::max<off_t>(status.st_size - kKeptOutput, 0);
  }

  /// A run that prints for ever must not fill the memory.
  void drop_early_output() const {
    if (const off_t length = start_of_kept_output(); length != 0) {
      fallocate(output_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, length);
    }
  }

  std::string last_output() const {
    std::string text(kKeptOutput, '\0');
    const ssize_t length = pread(output_.get(), text.data(), text.size(), start_of_kept_output());
    return text.substr(0, std::max<ssize_t>(length, 0));
  }

  Trial& trial_;
  std::chrono::nanoseconds limit_;
  MemoryFile output_{"output"};
  TallyFile tally_{runtime::kFindingsTally};
  Instant start_ = now();
  pid_t keeper_ = -1;
};

}  // namespace

int run_trials(std::span<Trial> trials, const TrialLimits& limits,
               const std::function<void(const Trial&)>& on_finished) {
  sigset_t awaited;
  sigset_t original;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGTERM}) sigaddset(&awaited, signal);
  // A signal that is blocked arrives even if it is ignored, as under nohup.
  for (const int signal : {SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&awaited, signal);
  }
  sigprocmask(SIG_BLOCK, &awaited, &original);

  int interruption = 0;
  std::list<RunningTrial> running;
  for (auto next = trials.begin(); next != trials.end() || !running.empty();) {
    while (next != trials.end() && running.size() < limits.jobs) {
      running.emplace_back(*next, limits, original);
      ++next;
    }
    const timespec tick{.tv_nsec = 50'000'000};
    if (const int signal = sigtimedwait(&awaited, nullptr, &tick);
        signal > 0 && signal != SIGCHLD) {
      interruption = signal;
      break;
    }
    running.remove_if([&](RunningTrial& one) {
      const bool has_ended = one.tend();
      if (has_ended) on_finished(one.trial());
      return has_ended;
    });
  }
  running.clear();
  sigprocmask(SIG_SETMASK, &original, nullptr);
  return interruption;
}

}  // namespace softhca::cli
