// toml++, with the settings and the way of parsing that all its users must share.
#pragma once

#include <fmt/format.h>

#include "adapter/dotted_keys.hpp"
#include "base/quantities.hpp"
#include "base/text.hpp"
#include "base/words.hpp"

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0

// Version 3.3 asserts things that a bad file such as "[?]" makes false, and then goes on to report
// the error. With NDEBUG it would have clang assume them instead.
#define TOML_ASSERT(condition) static_assert(true)
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

namespace softhca::adapter {

inline std::string with_lower_case_booleans(std::string_view text) {
  std::string result{text};
  for (std::size_t at = 0; (at = text.find('=', at)) != std::string_view::npos;) {
    at = std::min(text.find_first_not_of(" \t", at + 1), text.size());
    for (const std::string_view word : {"true", "false"}) {
      if (equal_ignoring_case(text.substr(at, word.size()), word)) {
        result.replace(at, word.size(), word);
      }
    }
  }
  return result;
}

/// An error begins with `source` and the line.
inline Parsed<toml::table> parse_toml(std::string_view text, std::string_view source) {
  if (const auto line = find_too_many_dots(text)) {
    return tl::unexpected{fmt::format("{}:{}: {}", source, *line, kTooManyDots)};
  }
  toml::parse_result document = toml::parse(text);
  // TOML wants its booleans in lower case. Here, letter case in a value never matters.
  if (!document) document = toml::parse(with_lower_case_booleans(text));
  if (document) return std::move(document).table();

  const std::uint32_t line = document.error().source().begin.line;
  for (std::uint32_t skipped = 1; skipped < line; ++skipped) {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  }
  constexpr std::size_t kLongestExcerpt = 80;
  const std::string_view excerpt = trim(text.substr(0, std::min(text.find('\n'), kLongestExcerpt)));
  // toml++ quotes some bad input as it is, control characters and all.
  const std::string reason = quote_word(document.error().description());
  return tl::unexpected{fmt::format("{}:{}: {} is not TOML: {}", source, line, quote_word(excerpt),
                                    reason.substr(1, reason.size() - 2))};
}

}  // namespace softhca::adapter
