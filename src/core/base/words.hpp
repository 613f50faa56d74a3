// Helpers for messages about words that a person typed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace softhca {

/// The candidate that `word` is most likely a slip for, or an abbreviation of, if any is close.
std::optional<std::string_view> nearest_word(std::string_view word,
                                             std::span<const std::string_view> candidates);

/// "; did you mean 'udp'?", to end a message with, or nothing if no candidate is close.
std::string did_you_mean(std::string_view word, std::span<const std::string_view> candidates);

/// With control characters, and bytes that are not UTF-8, written so that a terminal shows them.
std::string escaped(std::string_view text);
/// The same, in single quotes.
std::string quote_word(std::string_view word);

/// In ASCII, whatever the locale.
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// "a, b or c".
std::string list_alternatives(std::span<const std::string_view> words);

/// "'upd' is not auto, local or udp; did you mean 'udp'?"
std::string not_among(std::string_view word, std::span<const std::string_view> choices);

/// Breaks `text` between words into lines of at most `width` bytes. All but the first are indented.
std::string wrap_words(std::string_view text, std::size_t width, std::string_view indent = {});

}  // namespace softhca
