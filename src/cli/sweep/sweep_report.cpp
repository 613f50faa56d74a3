#include "cli/sweep/sweep_report.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/launch/choice_words.hpp"
#include "cli/sweep/temporary_file.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

constexpr std::size_t kMostChoicesShown = 10;
constexpr std::size_t kMostCuresShown = 3;

std::string as_xml(std::string_view text) {
  std::string markup_free;
  for (const char letter : as_plain_text(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&' || letter == '"';
    markup_free += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return markup_free;
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// With which a `run` on its own fails as the trial did. To it, a leak is only a note.
Choices failing_options(const Trial& trial, Choices options) {
  if (trial.verdict != Verdict::kLeaked) return options;
  std::string& checks = options["--fail-on"];
  checks += checks.empty() ? "alive-at-exit" : ",alive-at-exit";
  return options;
}

std::string describe_choices(const ChoiceList& choices, bool names_process) {
  constexpr std::size_t kWidth = 92;
  std::string text;
  std::vector<std::string_view> cures;
  for (std::size_t index = 0; const Choice& choice : choices) {
    if (index++ < kMostChoicesShown)
      text += fmt::format("    {}\n", describe_choice(choice, names_process));
    const std::string_view cure = cure_for(choice.source);
    if (!cure.empty() && std::ranges::count(cures, cure) == 0) cures.push_back(cure);
  }
  if (choices.size() > kMostChoicesShown) {
    text += fmt::format("    and {} more\n", choices.size() - kMostChoicesShown);
  }
  // Most of so many would be about choices that do not matter.
  if (cures.size() > kMostCuresShown) return text;
  for (const std::string_view cure : cures) {
    text += fmt::format("  try: {}\n", wrap_words(cure, kWidth, "       "));
  }
  return text;
}

std::string describe_shrinking(const Trial& trial, const Shrunk& shrunk) {
  const std::string all = counted(trial.remains.choices.size(), "choice");
  if (shrunk.recurrence.runs == 0) {
    return fmt::format("  not shrunk: {}\n",
                       shrunk.is_cut_short ? "--shrink-time ran out"
                       : trial.remains.has_lost_choices
                           ? "the run made too many choices to record; make the test shorter"
                           : fmt::format("it did not come again with the same {}", all));
  }
  std::string outcome = fmt::format("{} of {} fail", shrunk.recurrence.failures,
                                    counted(shrunk.recurrence.runs, "run"));
  if (shrunk.choices.empty()) {
    return fmt::format("  shrunk: from {} to none, and still {}\n", all, outcome);
  }
  if (shrunk.is_cut_short) outcome += "; more --shrink-time may find fewer";
  return fmt::format("  shrunk: from {} to {}, with which {}\n{}", all, shrunk.choices.size(),
                     outcome, describe_choices(shrunk.choices, trial.remains.processes.size() > 1));
}

/// What follows the command that repeats it.
std::string describe_findings(const FailureKind& kind, const TestCommand& test) {
  const Trial& first = kind.first();
  std::string text;
  if (kind.with_seed.runs != 0) {
    text += fmt::format("  recurs: in {} of {} with {}, and in {} of {} without any {}\n",
                        kind.with_seed.failures, counted(kind.with_seed.runs, "run"), first.name,
                        kind.plain.failures, kind.plain.runs,
                        first.healthy != nullptr ? "fault" : "seed, fault or hostility");
  }
  if (kind.shrunk) text += describe_shrinking(first, *kind.shrunk);
  if (!kind.replay_file.empty()) {
    text +=
        fmt::format("  replay: {}\n", test.line_with({{"--replay", kind.replay_file}}, escaped));
  }
  return text + first.evidence;
}

std::string describe_kind(const FailureKind& kind, const TestCommand& test) {
  constexpr std::size_t kMostNamed = 6;
  const Trial& first = kind.first();
  std::vector<std::string> names;
  for (const Trial* trial :
       std::span{kind.trials}.first(std::min(kind.trials.size(), kMostNamed))) {
    names.push_back(trial->name);
  }
  if (kind.trials.size() > kMostNamed) {
    names.push_back(fmt::format("and {} more", kind.trials.size() - kMostNamed));
  }
  return fmt::format("{} {} ({}){}{}\n  with: {}\n  repeat: {}\n{}",
                     counted(kind.trials.size(), "run"), word_for(first.verdict), first.ending,
                     first.symptom.empty() ? "" : ": ", first.symptom, fmt::join(names, ", "),
                     test.line_with(failing_options(first, first.options), escaped),
                     describe_findings(kind, test));
}

}  // namespace

std::string summarise_sweep(std::span<const Trial> trials, std::span<const FailureKind> kinds,
                            const TestCommand& test) {
  std::string text;
  for (const FailureKind& kind : kinds) text += describe_kind(kind, test) + '\n';

  std::map<Verdict, std::size_t> counts;
  std::size_t total = 0;
  for (const Trial& trial : trials) {
    if (!trial.has_run) continue;
    ++total;
    ++counts[trial.verdict];
  }
  std::vector<std::string> items;
  items.reserve(counts.size());
  for (const auto& [verdict, count] : counts) {
    items.push_back(fmt::format("{} {}", count, word_for(verdict)));
  }
  text += fmt::format("{}: {}\n", counted(total, "run"), fmt::join(items, ", "));
  const bool could_save = std::ranges::any_of(kinds, [](const FailureKind& kind) {
    return kind.shrunk && !kind.shrunk->choices.empty() && kind.replay_file.empty();
  });
  if (could_save) text += "--save DIR keeps each kind of failure, for 'softhca run --replay'.\n";
  return text;
}

std::string junit_of_sweep(std::span<const Trial> trials, std::span<const FailureKind> kinds,
                           const TestCommand& test) {
  std::map<const Trial*, std::string> findings;
  for (const FailureKind& kind : kinds) findings[&kind.first()] = describe_findings(kind, test);

  std::string cases;
  std::size_t failures = 0;
  std::size_t errors = 0;
  std::size_t skipped = 0;
  double all_seconds = 0;
  for (const Trial& trial : trials) {
    const double seconds = std::chrono::duration<double>{trial.remains.time}.count();
    all_seconds += seconds;
    cases += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}">)",
                         as_xml(test.program.front()), as_xml(trial.name), seconds);
    if (!trial.has_run) {
      ++skipped;
      cases += "<skipped/>";
    } else if (trial.is_bad()) {
      const bool is_error = trial.verdict >= Verdict::kCrashed;
      ++(is_error ? errors : failures);
      const auto found = findings.find(&trial);
      cases += fmt::format(
          R"(<{0} type="{1}" message="{2}: {3}">repeat: {4}</{0}><system-out>{5}</system-out>)"
          "<system-err>{6}</system-err>",
          is_error ? "error" : "failure", word_for(trial.verdict), as_xml(trial.ending),
          as_xml(trial.symptom),
          as_xml(test.line_with(failing_options(trial, trial.options), as_plain_text)),
          as_xml(trial.remains.output),
          as_xml(found != findings.end() ? found->second : trial.evidence));
    }
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="softhca sweep" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     trials.size(), failures, errors, skipped, all_seconds, cases);
}

void save_failure(FailureKind& kind, const TestCommand& test, const std::string& folder) {
  constexpr std::string_view kStems[] = {"passed",  "failed",  "leaked",
                                         "finding", "crashed", "hung"};
  const Trial& first = kind.first();
  // Several tests can share a folder.
  const std::uint64_t digest = digest_of(test.line_with({}, escaped) + first.likeness);
  const std::string stem =
      std::filesystem::path{folder} /
      fmt::format("{}-{:06}", kStems[static_cast<int>(first.verdict)], digest % 1'000'000);
  const std::string file = stem + ".replay";

  Replay replay = kind.replay();
  replay.options = failing_options(first, replay.options);
  write_whole_file(
      file,
      fmt::format("# {} ({}): {}\n# {}\n{}", word_for(first.verdict), first.ending, first.symptom,
                  test.line_with({{"--replay", file}}, escaped), format_replay(replay)));
  kind.replay_file = file;
  write_whole_file(stem + ".txt",
                   fmt::format("{}\nThe output with {}:\n{}", describe_kind(kind, test), first.name,
                               as_plain_text(first.remains.output)));
}

}  // namespace softhca::cli
