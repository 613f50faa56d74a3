#include "preload/check/suppressions.hpp"

#include <fnmatch.h>

#include <algorithm>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/users_file.hpp"
#include "preload/check/checks.hpp"
#include "preload/check/demangle.hpp"

namespace softhca::check {
namespace {

/// `flags` are those of fnmatch().
bool matches_frame(const std::string& pattern, const Frame& frame, int flags) {
  const auto matches = [&](const std::string& text) {
    return !text.empty() && fnmatch(pattern.c_str(), text.c_str(), flags) == 0;
  };
  const auto matches_path = [&](const std::string& path) {
    return matches(path) || matches(path.substr(path.rfind('/') + 1));
  };
  return matches(frame.function) || matches(frame.function.substr(0, frame.function.find('('))) ||
         matches(demangle_cxx(frame.symbol)) || matches_path(frame.file) ||
         matches_path(frame.module) || matches_path(fmt::format("{}:{}", frame.file, frame.line));
}

/// Removes the first line from `text`. It ends in LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

/// Why `pattern` cannot be what its author meant, or nothing.
std::optional<std::string> flaw_of_pattern(std::string_view pattern) {
  if (pattern.empty()) return "a pattern must follow the colon";
  if (pattern.starts_with('"') || pattern.starts_with('\'')) return "a pattern takes no quotes";
  if (std::ranges::any_of(pattern, [](unsigned char each) { return each < ' ' || each == 0x7f; })) {
    return fmt::format("the pattern {} holds a control character", quote_word(pattern));
  }
  // Text that was copied from a web page brings these along.
  for (const std::string_view blank : {"\u00a0", "\u200b", "\u202f", "\ufeff"}) {
    if (pattern.find(blank) == pattern.npos) continue;
    return fmt::format("the pattern {} holds a no-break or zero-width space", quote_word(pattern));
  }
  return std::nullopt;
}

}  // namespace

Parsed<Suppressions> Suppressions::parse(std::string_view text) {
  const std::vector<std::string_view> names = check_names();
  Suppressions parsed;
  for (int number = 1; !text.empty(); ++number) {
    const auto refusal = [number](std::string_view reason) {
      return tl::unexpected{fmt::format("line {}: {}", number, reason)};
    };
    std::string_view line = take_line(text);
    if (line.find('\0') != line.npos) {
      return refusal("it holds NUL bytes, as UTF-16 does; save the file as UTF-8");
    }
    // Files that were joined have a byte-order mark each.
    remove_prefix_ignoring_case(line, "\ufeff");
    line = trim(line.substr(0, line.find('#')));
    if (line.empty()) continue;

    const std::size_t colon = line.find(':');
    const std::string_view check = trim(line.substr(0, colon));
    if (check != "*" && std::ranges::count(names, check) == 0) {
      return refusal("no check is called " + quote_word(check) + did_you_mean(check, names));
    }
    const std::string_view pattern = colon != line.npos ? trim(line.substr(colon + 1)) : "";
    if (const auto flaw = flaw_of_pattern(pattern); flaw && colon != line.npos) {
      return refusal(*flaw);
    }
    parsed.rules_.push_back({std::string{check}, std::string{pattern}, number});
  }
  return parsed;
}

Parsed<Suppressions> Suppressions::read(const std::string& path) {
  constexpr std::size_t kLargest = 1 << 20;
  const auto text = read_users_file(path, "a file of suppressions", kLargest);
  if (!text) return tl::unexpected{text.error()};
  return parse(*text).map_error(
      [&](const std::string& error) { return fmt::format("{}, {}", quote_word(path), error); });
}

std::optional<int> Suppressions::line_that_covers(std::string_view check,
                                                  std::span<const Frame> frames,
                                                  int fnmatch_flags) const {
  const auto found = std::ranges::find_if(rules_, [&](const Rule& rule) {
    if (rule.check != "*" && rule.check != check) return false;
    return rule.pattern.empty() || std::ranges::any_of(frames, [&](const Frame& frame) {
             return matches_frame(rule.pattern, frame, fnmatch_flags);
           });
  });
  return found == rules_.end() ? std::nullopt : std::optional{found->line};
}

}  // namespace softhca::check
