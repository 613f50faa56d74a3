// toml++ bounds the nesting of values but not of dotted keys, which can overflow its stack.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

namespace softhca {

inline constexpr std::string_view kTooManyDots = "the keys of one line may have at most 64 dots";

/// The length of the string or comment with which `text` begins, as far as it is well formed.
constexpr std::size_t length_of_free_text(std::string_view text) {
  const char quote = text.front();
  if (quote == '#') return std::min(text.find('\n'), text.size());
  const bool is_multiline = text.starts_with(R"(""")") || text.starts_with("'''");
  const std::string_view fence = text.substr(0, is_multiline ? 3 : 1);
  for (std::size_t at = fence.size(); at < text.size(); ++at) {
    if (text.substr(at).starts_with(fence)) {
      // A string of several lines may itself end with quotes.
      return is_multiline ? std::min(text.find_first_not_of(quote, at), text.size()) : at + 1;
    }
    if (text[at] == '\n' && !is_multiline) return at;
    if (text[at] == '\\' && quote == '"') ++at;
  }
  return text.size();
}

/// The number of the first line that breaks that limit. The first dot of a word is left out, since
/// the word may be a number.
constexpr std::optional<unsigned> find_too_many_dots(std::string_view text) {
  constexpr unsigned kMostDots = 64;
  unsigned dots = 0;
  bool is_in_chain = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '"' || next == '\'' || next == '#') at += length_of_free_text(text.substr(at)) - 1;
    if (next == '\n') dots = 0;
    if (next == ',' || next == '=' || next == '\n') is_in_chain = false;
    if (next != '.') continue;
    if (is_in_chain) ++dots;
    is_in_chain = true;
    if (dots == kMostDots) return 1 + std::ranges::count(text.substr(0, at), '\n');
  }
  return std::nullopt;
}

}  // namespace softhca
