// toml++ bounds the nesting of values but not of dotted keys, which can overflow its stack.
#pragma once

#include <optional>
#include <string_view>

namespace softhca::adapter {

inline constexpr std::string_view kTooManyDots = "the keys of one line may have at most 64 dots";

/// The number of the first line that breaks that limit. It does not parse strings, so it leaves out
/// only the dots that cannot continue a key: one after another dot, and the first in a word.
constexpr std::optional<unsigned> find_too_many_dots(std::string_view text) {
  constexpr unsigned kMostDots = 64;
  constexpr std::string_view kEndsOfParts = "\"'";
  unsigned line = 1;
  unsigned dots = 0;
  bool is_in_chain = false;
  char last = '\n';
  for (const char next : text) {
    if (next == ' ' || next == '\t') continue;
    if (next == '\n') {
      ++line;
      dots = 0;
    }
    if (next == '.') {
      const bool continues = is_in_chain || kEndsOfParts.find(last) != std::string_view::npos;
      if (continues && last != '.' && ++dots == kMostDots) return line;
      is_in_chain = true;
    } else if (next == ',' || next == '=' || next == '\n') {
      is_in_chain = false;
    }
    last = next;
  }
  return std::nullopt;
}

}  // namespace softhca::adapter
