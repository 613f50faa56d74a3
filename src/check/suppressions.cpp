#include "check/suppressions.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/words.hpp"
#include "check/checks.hpp"
#include "host/system/files.hpp"

namespace softhca::check {
namespace {

bool matches(const std::string& pattern, const std::string& text) {
  return !text.empty() && fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

bool matches_path(const std::string& pattern, const std::string& path) {
  return matches(pattern, path) || matches(pattern, path.substr(path.rfind('/') + 1));
}

bool matches_frame(const std::string& pattern, const Frame& frame) {
  const std::string without_parameters = frame.function.substr(0, frame.function.find('('));
  return matches(pattern, frame.function) || matches(pattern, without_parameters) ||
         matches_path(pattern, frame.file) || matches_path(pattern, frame.module) ||
         matches_path(pattern, fmt::format("{}:{}", frame.file, frame.line));
}

}  // namespace

Parsed<Suppressions> Suppressions::parse(std::string_view text) {
  std::vector<std::string_view> names;
  for (const CheckEntry& entry : all_checks()) names.push_back(entry.name);
  remove_prefix_ignoring_case(text, "\xef\xbb\xbf");  // A byte-order mark.

  Suppressions parsed;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    line = trim(line.substr(0, line.find('#')));
    if (line.empty()) continue;

    const std::size_t colon = line.find(':');
    const std::string_view check = trim(line.substr(0, colon));
    if (check != "*" && std::ranges::count(names, check) == 0) {
      return tl::unexpected{fmt::format("line {}: no check is called {}{}", number,
                                        quote_word(check), did_you_mean(check, names))};
    }
    const std::string_view pattern = colon != line.npos ? trim(line.substr(colon + 1)) : "";
    if (colon != line.npos && pattern.empty()) {
      return tl::unexpected{fmt::format("line {}: a pattern must follow the colon", number)};
    }
    parsed.rules_.push_back({std::string{check}, std::string{pattern}});
  }
  return parsed;
}

Parsed<Suppressions> Suppressions::read(const std::string& path) {
  constexpr std::size_t kLargest = 1 << 20;
  const auto text = host::read_file(path.c_str(), kLargest);
  if (!text && text.error() == EFBIG) {
    return tl::unexpected{quote_word(path) + " is too large: the limit is 1 MiB"};
  }
  if (!text) {
    return tl::unexpected{
        fmt::format("cannot read {}: {}", quote_word(path), std::strerror(text.error()))};
  }
  return parse(*text).map_error(
      [&](const std::string& error) { return fmt::format("{}, {}", quote_word(path), error); });
}

bool Suppressions::covers(std::string_view check, std::span<const Frame> frames) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    if (rule.check != "*" && rule.check != check) return false;
    return rule.pattern.empty() || std::ranges::any_of(frames, [&](const Frame& frame) {
             return matches_frame(rule.pattern, frame);
           });
  });
}

}  // namespace softhca::check
