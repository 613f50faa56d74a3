#include "cli/sweep/trial_runner.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <list>

#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/journal_file.hpp"
#include "cli/launch/memory_file.hpp"
#include "cli/launch/process_tree.hpp"
#include "cli/launch/tally_file.hpp"
#include "cli/sweep/isolation.hpp"
#include "core/base/text.hpp"
#include "os/clock.hpp"

namespace softhca::cli {
namespace {

/// Runs the command, and then ends every process that descends from it, even those that have made
/// sessions of their own. Exits as a shell would report the command. SIGTERM cuts it short.
[[noreturn]] void keep_trial(const std::vector<std::string>& command,
                             const Environment& environment, const sigset_t& original_mask) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = start_child([&]() -> int {
    sigprocmask(SIG_SETMASK, &original_mask, nullptr);
    become_program(command, environment);
  });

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
    const std::vector<pid_t> children = children_of(getpid());
    if (children.empty()) break;
    for (const pid_t orphan : children) kill(orphan, SIGKILL);
    for (const pid_t orphan : children) waitpid(orphan, nullptr, 0);
  }
  _exit(shell_status(status));
}

class RunningTrial {
 public:
  RunningTrial(Trial& trial, const TestCommand& test, const TrialLimits& limits,
               const sigset_t& original_mask)
      : trial_{trial}, limit_{limits.time} {
    std::vector<std::string> command = test.words_with(trial.options);
    command.insert(command.begin(), std::filesystem::read_symlink("/proc/self/exe"));
    journal_.journal().is_of_sweep = true;
    const bool has_rules = enter_rules();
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
      findings_.announce_in(environment);
      leaks_.announce_in(environment);
      journal_.announce_in(environment);
      if (has_rules) rules_.announce_in(environment);
      prctl(PR_SET_PDEATHSIG, SIGTERM);
      if (getppid() == parent) keep_trial(command, environment, original_mask);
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

  Trial& trial() const { return trial_; }

  /// Returns whether the trial has ended.
  bool tend(EvidenceReader& evidence) {
    drop_early_output();
    Remains& remains = trial_.remains;
    const runtime::RunJournal& journal = journal_.journal();
    const Instant time = now();
    remains.time = time - start_;
    remains.longest_pause = std::max(remains.longest_pause, time - last_active_);
    if (const std::uint64_t activity = journal.activity(); activity != activity_) {
      activity_ = activity;
      last_active_ = time;
    }

    if (int status = 0; waitpid(keeper_, &status, WNOHANG) == keeper_) {
      remains.status = shell_status(status);
    } else if (remains.time >= limit_ || time - last_active_ >= trial_.patience) {
      remains.hang = evidence.of_hang(keeper_, journal);
      kill(keeper_, SIGTERM);
      waitpid(keeper_, nullptr, 0);
    } else {
      return false;
    }
    trial_.has_run = true;
    collect(evidence);
    trial_.judge(limit_);
    return true;
  }

 private:
  static constexpr off_t kKeptOutput = 64 << 10;

  /// The run's launcher adds its counts to these as it ends. Returns whether there are any.
  bool enter_rules() const {
    const auto rules = trial_.options.find("--fault");
    if (rules == trial_.options.end()) return false;
    const runtime::FaultTable table{rules_.path()};
    for (const std::string_view rule : split(rules->second, kFaultSeparator)) {
      const auto added = table.add(rule, runtime::FaultTable::Audience::kOption, 0);
      if (!added) throw command_error("{}", describe(added.error()));
    }
    return true;
  }

  void collect(EvidenceReader& evidence) {
    Remains& remains = trial_.remains;
    const runtime::RunJournal& journal = journal_.journal();
    remains.output = last_output();
    remains.findings = findings_.take_entries();
    remains.leaks = leaks_.take_entries();
    remains.crashes = evidence.of_crashes(journal);
    for (std::uint32_t index = 0; const auto& process : journal.processes()) {
      remains.processes.push_back({journal.name_of(index++), process.pid, process.requests_posted,
                                   process.receives_polled});
    }
    for (const auto& record : runtime::FaultTable{rules_.path()}.records()) {
      remains.rules.push_back(runtime::totals_of(record));
    }
    // They can take long to read, and a test that has passed needs none.
    if (remains.status != 0 || !remains.crashes.empty() || !remains.leaks.empty()) {
      remains.choices = journal.choices();
    }
    remains.has_lost_choices = journal.has_lost_choices();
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
  Duration limit_;
  MemoryFile output_{"output"};
  TallyFile findings_{runtime::kFindingsTally};
  TallyFile leaks_{runtime::kLeakTally};
  TallyFile rules_{runtime::kFaultTally};
  JournalFile journal_;
  Instant start_ = now();
  Instant last_active_ = start_;
  std::uint64_t activity_ = 0;
  pid_t keeper_ = -1;
};

}  // namespace

void TrialRunner::run(std::span<Trial> trials, const std::function<void(Trial&)>& on_finished) {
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
    while (next != trials.end() && running.size() < limits_.jobs) {
      running.emplace_back(*next, test_, limits_, original);
      ++next;
    }
    const timespec tick{.tv_nsec = 50'000'000};
    if (const int signal = sigtimedwait(&awaited, nullptr, &tick);
        signal > 0 && signal != SIGCHLD) {
      interruption = signal;
      break;
    }
    running.remove_if([&](RunningTrial& one) {
      const bool has_ended = one.tend(evidence_);
      if (has_ended) on_finished(one.trial());
      return has_ended;
    });
  }
  running.clear();
  sigprocmask(SIG_SETMASK, &original, nullptr);
  if (interruption != 0) throw Interruption{interruption};
}

}  // namespace softhca::cli
