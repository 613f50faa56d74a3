#include "cli/sweep/sweep_report.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/launch/child.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

std::string_view word_for(Verdict verdict) {
  constexpr std::string_view kWords[] = {"passed", "failed cleanly", "had findings", "crashed",
                                         "hung"};
  return kWords[static_cast<int>(verdict)];
}

/// A program's output must neither steer a terminal nor break an XML file.
std::string as_plain_text(std::string_view text) {
  std::string plain;
  for (const unsigned char letter : text) {
    const bool is_plain = (letter >= ' ' && letter <= '~') || letter == '\n' || letter == '\t';
    plain +=
        is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\x{:02x}", letter);
  }
  return plain;
}

std::string as_xml(std::string_view text) {
  std::string escaped;
  for (const char letter : as_plain_text(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&' || letter == '"';
    escaped += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

/// `escape` writes the bytes that must not be shown as \xNN, which a shell reads within $'...'.
std::string as_shell_word(std::string_view word, std::string (*escape)(std::string_view)) {
  const auto is_harmless = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           (letter != 0 && std::strchr("%+,-./:=@_", letter) != nullptr);
  };
  if (!word.empty() && std::ranges::all_of(word, is_harmless)) return std::string{word};
  if (escape(word) == word) return quote_for_shell(word);
  std::string quoted;
  for (const char letter : word) {
    if (letter == '\\' || letter == '\'') quoted += '\\';
    quoted += letter;
  }
  return "$'" + escape(quoted) + "'";
}

std::string command_line_of(const Trial& trial, std::string (*escape)(std::string_view)) {
  std::string line = "softhca";
  for (const std::string& word : std::span{trial.command}.subspan(1)) {
    line += ' ' + as_shell_word(word, escape);
  }
  return line;
}

/// The first finding, or else the last thing that the program itself said.
std::string symptom_of(const Trial& trial) {
  constexpr std::size_t kLongest = 200;
  if (!trial.findings.empty()) return as_plain_text(trial.findings.front());
  std::string_view last;
  bool is_ours = false;
  for (std::string_view rest = trial.output; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    is_ours = line.starts_with("softhca[") || (is_ours && line.starts_with("  "));
    if (!is_ours && !trim(line).empty()) last = trim(line);
  }
  return as_plain_text(last.substr(0, kLongest));
}

/// Addresses, process ids and counts differ between runs that fail alike. A number after a colon
/// and a file's name is a line, and stays.
std::string without_numbers(std::string_view text) {
  std::string kept;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end =
        std::isdigit(static_cast<unsigned char>(text[at])) == 0
            ? at + 1
            : std::min(text.find_first_not_of("0123456789abcdefx", at), text.size());
    const bool is_line = at >= 2 && text[at - 1] == ':' && std::isalpha(text[at - 2]) != 0;
    const bool is_number = std::isdigit(static_cast<unsigned char>(text[at])) != 0;
    kept += is_number && !is_line ? "#" : text.substr(at, end - at);
    at = end;
  }
  return kept;
}

std::string describe_group(const std::vector<const Trial*>& group) {
  constexpr std::size_t kMostNamed = 6;
  const Trial& first = *group.front();
  std::string text = fmt::format("{} run{} {} ({})", group.size(), group.size() == 1 ? "" : "s",
                                 word_for(first.verdict), first.ending);
  if (const std::string symptom = symptom_of(first); !symptom.empty()) text += ": " + symptom;
  std::vector<std::string> names;
  for (const Trial* trial : std::span{group}.first(std::min(group.size(), kMostNamed))) {
    names.push_back(trial->name);
  }
  if (group.size() > kMostNamed)
    names.push_back(fmt::format("and {} more", group.size() - kMostNamed));
  return fmt::format("{}\n  with: {}\n  repeat: {}\n\n", text, fmt::join(names, ", "),
                     repetition_of(first));
}

}  // namespace

std::string repetition_of(const Trial& trial) { return command_line_of(trial, escaped); }

std::string summarise_sweep(std::span<const Trial> trials) {
  std::map<Verdict, std::size_t> counts;
  // In the order of the verdicts, so that the worst end up nearest to the prompt.
  std::map<std::pair<Verdict, std::string>, std::vector<const Trial*>> groups;
  std::size_t total = 0;
  for (const Trial& trial : trials) {
    if (!trial.has_run) continue;
    ++total;
    ++counts[trial.verdict];
    if (trial.verdict == Verdict::kPassed) continue;
    const std::string symptom = symptom_of(trial);
    const std::string likeness = trial.findings.empty() ? without_numbers(symptom) : symptom;
    groups[{trial.verdict, trial.ending + likeness}].push_back(&trial);
  }

  std::string text;
  for (const auto& [key, group] : groups) text += describe_group(group);
  std::vector<std::string> items;
  items.reserve(counts.size());
  for (const auto& [verdict, count] : counts) {
    items.push_back(fmt::format("{} {}", count, word_for(verdict)));
  }
  text += fmt::format("{} run{}: {}\n", total, total == 1 ? "" : "s", fmt::join(items, ", "));
  if (!groups.empty() && !trials.front().may_fail) {
    text +=
        "A seed fixes the adapter's choices, but not how threads and processes are scheduled, "
        "so a\nrepeat may take a few tries.\n";
  }
  return text;
}

std::string junit_of_sweep(std::span<const Trial> trials, std::string_view program) {
  std::string cases;
  std::size_t failures = 0;
  std::size_t errors = 0;
  std::size_t skipped = 0;
  double seconds = 0;
  for (const Trial& trial : trials) {
    seconds += trial.time.count();
    cases += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}">)",
                         as_xml(program), as_xml(trial.name), trial.time.count());
    if (!trial.has_run) {
      ++skipped;
      cases += "<skipped/>";
    } else if (trial.is_bad()) {
      const bool is_error = trial.verdict >= Verdict::kCrashed;
      ++(is_error ? errors : failures);
      cases += fmt::format(
          R"(<{0} type="{1}" message="{2}: {3}">repeat: {4}</{0}><system-out>{5}</system-out>)",
          is_error ? "error" : "failure", word_for(trial.verdict), as_xml(trial.ending),
          as_xml(symptom_of(trial)), as_xml(command_line_of(trial, as_plain_text)),
          as_xml(trial.output));
    }
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="softhca sweep" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     trials.size(), failures, errors, skipped, seconds, cases);
}

}  // namespace softhca::cli
