#include "cli/explain/readings.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/device/command_catalogue.hpp"

namespace softhca::cli {
namespace {

using enum CodeKind;

/// In upper case. Underscores and hyphens are part of a word.
std::vector<std::string> words_of_line(std::string_view line) {
  std::string spaced = upper_case(line);
  std::ranges::replace_if(
      spaced, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '-'; }, ' ');
  const auto words = split(spaced, ' ');
  return {words.begin(), words.end()};
}

/// Terms by their names in upper case. Those of mlx5 only repeat the names of statuses.
std::multimap<std::string, const Term*, std::less<>> index_names() {
  std::multimap<std::string, const Term*, std::less<>> index;
  for (const Term& term : glossary()) {
    if (term.kind != kMlx5) index.emplace(upper_case(term.name), &term);
  }
  return index;
}

class LineReader {
 public:
  explicit LineReader(std::string_view line)
      : line_{upper_case(line)}, words_{words_of_line(line)} {}

  Readings read() {
    for (std::size_t index = 0; index < words_.size(); ++index) {
      read_name(words_[index]);
      read_number(index);
    }
    read_phrases();
    // What went wrong comes before where.
    for (const Term* place : events_and_commands_) add(place);
    return readings_;
  }

 private:
  bool is_alone() const { return words_.size() == 1; }
  bool mentions(std::string_view part) const { return line_.find(part) != std::string::npos; }

  bool mentions_a_command() const {
    const auto& commands = adapter::command_names();
    const std::set<std::string_view> known{commands.begin(), commands.end()};
    return std::ranges::any_of(words_, [&](std::string_view word) { return known.contains(word); });
  }

  bool add(const Term* term) {
    if (term != nullptr && std::ranges::count(readings_.terms, term) == 0) {
      readings_.terms.push_back(term);
    }
    return term != nullptr;
  }

  void read_name(std::string_view word) {
    remove_prefix_ignoring_case(word, "-");
    // In a sentence, "timeout" and "ok" are just words.
    const bool is_symbol = word.find_first_of("_-") != word.npos;
    for (const char* prefix :
         {"IBV_WC_", "IB_WC_", "IB_CM_REJ_", "IBV_EVENT_", "IB_EVENT_", "RDMA_CM_EVENT_"}) {
      remove_prefix_ignoring_case(word, prefix);
    }
    for (auto [named, end] = names_.equal_range(word); named != end; ++named) {
      const Term* term = named->second;
      const bool is_distinct = is_symbol || term->kind == kErrno ||
                               (term->kind == kCommand && word.find('2') != word.npos);
      if (!is_alone() && !is_distinct) continue;
      if (term->kind < kEvent) {
        add(term);
      } else {
        events_and_commands_.push_back(term);
      }
    }
  }

  void read_phrases() {
    for (const Term& term : glossary()) {
      if (!term.phrase.empty() && mentions(upper_case(term.phrase))) add(&term);
    }
    // As the kernel and UCX word two of them.
    if (mentions("TRANSPORT RETRY COUNT")) add(find_term(kCompletion, 12));
    if (mentions("WR FLUSHED")) add(find_term(kCompletion, 5));
  }

  void read_number(std::size_t index) {
    const std::string& word = words_[index];
    const std::string label = index >= 1 ? words_[index - 1] : "";
    const std::string two_words = (index >= 2 ? words_[index - 2] : "") + ' ' + label;
    const auto has = [&](std::string_view part) { return two_words.find(part) != two_words.npos; };
    const bool is_status = label.ends_with("STATUS") || label == "ERROR" || label == "ERR" ||
                           (label == "CODE" && (has("STATUS") || has("ERROR")));
    const std::optional<std::uint64_t> number = parse_integer(word);

    if (word.starts_with('-')) {
      if (const auto magnitude = parse_integer(word.substr(1))) read_negative(*magnitude);
    } else if (is_alone()) {
      read_vendor_error(word);
      if (number) read_every_way(*number);
    } else if (label.starts_with("VEND") || label.starts_with("SYNDROM") || label == "CAUSE" ||
               (has("VEND") && is_status)) {
      read_vendor_error(word);
    } else if (!number) {
      return;
    } else if (label == "ERRNO") {
      add(find_term(kErrno, *number));
    } else if (label == "REASON" || (is_status && is_about_rejection_)) {
      add(find_term(kRejection, *number));
    } else if (is_status) {
      read_status(*number);
    }
  }

  /// Many programs print it in hexadecimal, with nothing to say so.
  void read_vendor_error(const std::string& word) {
    for (const auto number : {parse_integer(word), parse_integer("0x" + word)}) {
      if (number && (add(find_term(kCause, *number)) || add(find_term(kMlx5, *number)))) return;
    }
  }

  void read_status(std::uint64_t number) {
    if (is_about_firmware_) {
      add(find_term(kFirmware, number));
    } else if (number != 0 && !add(find_term(kCompletion, number))) {
      read_every_way(number);
    }
  }

  void read_every_way(std::uint64_t number) {
    for (const CodeKind kind : {kCompletion, kRejection, kFirmware, kErrno}) {
      add(find_term(kind, number));
    }
  }

  void read_negative(std::uint64_t magnitude) {
    const Term* error = find_term(kErrno, magnitude);
    if (!add(error) || !explained_negatives_.insert(magnitude).second) return;
    if (const Term* twin = find_term(kFirmware, magnitude)) {
      readings_.notes.push_back(
          fmt::format("-{} is {}. It is not firmware status {}, {}: the two only look alike.",
                      magnitude, error->name, number_text(*twin), twin->name));
    }
    std::vector<std::string> sources;
    for (const adapter::FirmwareStatus& status : adapter::firmware_statuses()) {
      if (static_cast<std::uint64_t>(status.error) != magnitude) continue;
      sources.push_back(fmt::format("{:#04x} {}", status.code, status.name));
    }
    if (sources.empty()) return;
    readings_.notes.push_back(fmt::format("These firmware statuses also give {}: {}.", error->name,
                                          fmt::join(sources, ", ")));
  }

  std::string line_;
  std::vector<std::string> words_;
  std::multimap<std::string, const Term*, std::less<>> names_ = index_names();
  bool is_about_firmware_ = mentions("FIRMWARE") || mentions_a_command();
  bool is_about_rejection_ = mentions("REJECT");
  Readings readings_;
  std::set<std::uint64_t> explained_negatives_;
  std::vector<const Term*> events_and_commands_;
};

}  // namespace

Readings find_readings(std::string_view text) { return LineReader{text}.read(); }

}  // namespace softhca::cli
