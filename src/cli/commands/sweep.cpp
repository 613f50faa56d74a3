// softhca sweep: runs a test many times, over seeds or with each firmware command failing in turn.
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/command.hpp"
#include "cli/failure.hpp"
#include "cli/launch/child.hpp"
#include "cli/status_line.hpp"
#include "cli/sweep/isolation.hpp"
#include "cli/sweep/sweep_report.hpp"
#include "cli/usage.hpp"
#include "config/options.hpp"
#include "core/base/quantities.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

constexpr std::uint64_t kMostRuns = 1'000'000;

struct SweepWords {
  std::string seeds;
  bool fails_commands = false;
  std::string per_command = "8";
  std::string jobs;
  std::string timeout = "60s";
  std::string junit;
  bool shares_network = false;
};

std::uint64_t run_count(std::string_view option, std::string_view text) {
  return usable(parse_whole_number(text, 1, kMostRuns), option);
}

/// With a bar on a terminal, and elsewhere a line for each tenth of the work.
int run_showing_progress(std::span<Trial> trials, const TrialLimits& limits) {
  constexpr std::size_t kWidth = 30;
  StatusLine line;
  const std::size_t total = trials.size();
  std::size_t done = 0;
  std::size_t bad = 0;
  const auto draw = [&] {
    const std::string bar(done * kWidth / std::max<std::size_t>(total, 1), '#');
    line.show(fmt::format("[{:.<{}}] {}/{} runs, {} bad", bar, kWidth, done, total, bad));
  };
  if (line.is_terminal()) draw();
  return run_trials(trials, limits, [&](const Trial& trial) {
    ++done;
    if (trial.is_bad()) ++bad;
    if (line.is_terminal() || done * 10 / total != (done - 1) * 10 / total) draw();
  });
}

class Sweep {
 public:
  Sweep(const SweepWords& words, Choices choices, Words program)
      : words_{words}, choices_{std::move(choices)}, program_{std::move(program)} {}

  int run() {
    std::vector<Trial> trials = prepare();
    const int interruption = run_showing_progress(trials, limits_);
    fmt::print("{}", summarise_sweep(trials));
    if (!words_.junit.empty()) {
      write_junit(junit_of_sweep(trials, program_.front()), ExitStatus::kFailed);
    }
    if (interruption != 0) return 128 + interruption;
    return std::ranges::any_of(trials, &Trial::is_bad);
  }

 private:
  /// Whatever can be refused comes before the first run.
  std::vector<Trial> prepare() {
    if (words_.fails_commands && !words_.seeds.empty()) {
      throw usage_error("--seeds contradicts --commands; --seed gives one seed");
    }
    if (!words_.fails_commands && choices_.contains("--seed")) {
      throw usage_error("--seed: a sweep takes --seeds N, or --seeds FIRST-LAST");
    }
    limits_.time = usable(parse_duration(words_.timeout), "--timeout");
    if (limits_.time <= Duration{}) throw usage_error("--timeout: it must be more than 0");
    limits_.jobs = words_.jobs.empty() ? usable_processors() : run_count("--jobs", words_.jobs);
    const std::uint64_t per_command = run_count("--per-command", words_.per_command);
    const auto [first_seed, last_seed] = seed_range();
    // With neither, every seed would give the same run.
    if (!words_.fails_commands && !is_in_force(choices_, "--hostile") &&
        !is_in_force(choices_, "--fault")) {
      choices_["--hostile"] = "1";
    }
    // A bad setting is refused here, before any run starts.
    device_environment(choices_);
    const auto found = find_program(program_.front());
    if (!found) throw cannot_run(program_.front(), found.error().error);
    if (!words_.junit.empty()) write_junit("", ExitStatus::kUsage);
    choose_isolation();
    if (words_.fails_commands) return failing_commands(per_command);
    std::vector<Trial> trials;
    for (std::uint64_t step = 0; step <= last_seed - first_seed; ++step) {
      const std::string seed = std::to_string(first_seed + step);
      trials.push_back(trial_with("seed " + seed, {"--seed", seed}));
    }
    return trials;
  }

  /// The file is not kept open, or every run would inherit it.
  void write_junit(const std::string& xml, ExitStatus status_on_failure) const {
    if ((std::ofstream{words_.junit} << xml).flush()) return;
    const char* const reason = std::strerror(errno);
    throw Failure{status_on_failure,
                  fmt::format("--junit: cannot write to {}: {}", quote_word(words_.junit), reason)};
  }

  static unsigned usable_processors() {
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
  }

  std::pair<std::uint64_t, std::uint64_t> seed_range() const {
    const std::string_view text = words_.seeds.empty() ? "20" : std::string_view{words_.seeds};
    const std::size_t dash = text.find('-');
    if (dash == std::string_view::npos) return {1, run_count("--seeds", text)};
    const auto first = parse_integer(text.substr(0, dash));
    const auto last = parse_integer(text.substr(dash + 1));
    if (first && last && *first <= *last && *last - *first < kMostRuns) return {*first, *last};
    throw usage_error("--seeds: {} is not a range such as 100-199, of at most {} seeds",
                      quote_word(text), kMostRuns);
  }

  void choose_isolation() {
    std::signal(SIGCHLD, SIG_DFL);  // If it came to us ignored, exit statuses would be lost.
    if (words_.shares_network) {
      if (words_.jobs.empty()) limits_.jobs = 1;
    } else if (const auto obstacle = obstacle_to_own_network()) {
      fmt::print(stderr, "softhca: runs go one at a time, as they would share ports: {}\n",
                 *obstacle);
      limits_.jobs = 1;
    } else {
      limits_.has_own_network = true;
    }
  }

  Trial trial_with(std::string name, const Words& more_options) const {
    Words command{launcher_, "run"};
    for (const auto& [option, value] : choices_) {
      if (find_option(option)->kind != OptionKind::kFlag) {
        command.insert(command.end(), {option, value});
      } else {
        command.push_back(value == "1" ? option : fmt::format("{}={}", option, value));
      }
    }
    command.insert(command.end(), more_options.begin(), more_options.end());
    command.emplace_back("--");
    command.insert(command.end(), program_.begin(), program_.end());
    return {std::move(name), std::move(command), words_.fails_commands};
  }

  /// The commands in the order of first use, each with the most uses that one process made of it.
  std::vector<std::pair<std::string, std::uint64_t>> count_commands() const {
    std::error_code error;
    std::string log = std::filesystem::temp_directory_path(error) / "softhca-sweep-XXXXXX";
    if (error) throw std::system_error{error, "cannot use TMPDIR"};
    const int file = mkostemp(log.data(), O_CLOEXEC);
    if (file < 0) throw system_call_error("make " + quote_word(log));
    close(file);
    Trial rehearsal = trial_with("rehearsal", {"--quiet=0", "--verbose", "--log", log});
    const int interruption = run_trials({&rehearsal, 1}, limits_, [](const Trial&) {});
    std::ifstream lines{log};
    unlink(log.c_str());
    if (interruption != 0) throw command_error("interrupted");
    if (rehearsal.verdict != Verdict::kPassed) {
      throw command_error(
          "the test must pass while no command fails, and it does not ({}); "
          "to see why: {}",
          rehearsal.ending, repetition_of(trial_with("", {})));
    }

    std::vector<std::pair<std::string, std::uint64_t>> commands;
    std::map<std::pair<std::string, std::string>, std::uint64_t> uses;
    for (std::string line; std::getline(lines, line);) {
      // softhca[PID]: command NAME (OPCODE), token N: status ...
      const std::vector<std::string_view> words = split(line, ' ');
      if (words.size() < 7 || words[1] != "command" || words[6] != "status") continue;
      const std::string name{words[2]};
      auto known = std::ranges::find(commands, name, &decltype(commands)::value_type::first);
      if (known == commands.end()) known = commands.insert(known, {name, 0});
      std::uint64_t& by_process = uses[{std::string{words[0]}, name}];
      ++by_process;
      known->second = std::max(known->second, by_process);
    }
    if (commands.empty()) throw command_error("the test never opened the device");
    return commands;
  }

  std::vector<Trial> failing_commands(std::uint64_t per_command) const {
    std::vector<Trial> trials;
    Words cut_short;
    for (const auto& [name, uses] : count_commands()) {
      if (uses > per_command) cut_short.push_back(fmt::format("{} ({} uses)", name, uses));
      for (std::uint64_t nth = 1; nth <= std::min(uses, per_command); ++nth) {
        trials.push_back(trial_with(
            fmt::format("{} #{}", name, nth),
            {"--fault", fmt::format("command={},status=INTERNAL_ERR,nth={}", name, nth)}));
      }
    }
    if (!cut_short.empty()) {
      fmt::print(stderr, "softhca: --per-command fails only the first {} of {}\n", per_command,
                 fmt::join(cut_short, ", "));
    }
    return trials;
  }

  const SweepWords& words_;
  Choices choices_;
  Words program_;
  std::string launcher_ = std::filesystem::read_symlink("/proc/self/exe");
  TrialLimits limits_;
};

}  // namespace

Command add_sweep_command(CLI::App& softhca) {
  CLI::App* const parser = softhca.add_subcommand(
      "sweep", "Run a test many times: over seeds, or failing each firmware command in turn");
  const auto words = std::make_shared<SweepWords>();
  const auto add = [&](const char* name, const char* placeholder, std::string& value,
                       const char* help) {
    parser->add_option(name, value, help)->type_name(placeholder);
  };
  add("--seeds", "N", words->seeds,
      "Seeds 1 to N, or FIRST-LAST. By default 20. Without --fault, --hostile is implied");
  parser->add_flag("--commands", words->fails_commands,
                   "Fail each firmware command that the test uses, one to a run");
  add("--per-command", "N", words->per_command,
      "With --commands, how many uses of each command to fail. By default 8");
  add("-j,--jobs", "N", words->jobs, "Runs at a time. By default one for each processor");
  add("--timeout", "TIME", words->timeout, "A run that takes longer has hung. By default 60s");
  add("--junit", "FILE", words->junit, "Write the results as JUnit XML");
  parser->add_flag("--shared-network", words->shares_network,
                   "Run in this network namespace, and one at a time unless --jobs is given");
  add_run_options(*parser);
  pass_through(*parser, "-- COMMAND [ARG...]");

  const auto execute = [parser, words](const Words& program) {
    if (program.empty()) {
      throw usage_error(
          "no test to run; the form is: softhca sweep [OPTION...] -- COMMAND [ARG...]");
    }
    return Sweep{*words, chosen_run_options(*parser), program}.run();
  };
  return {.parser = parser, .execute = execute};
}

}  // namespace softhca::cli
