#include "core/base/words.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace softhca {
namespace {

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;

  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({replace, above[j] + 1, row[j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

/// Dashes say nothing about which option was meant.
std::string letters_of(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
  return upper_case(word);
}

/// The bytes of the first character. 0 if it is a control character, or is not UTF-8.
std::size_t size_of_printable(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t size = std::countl_one(lead);
  if (size == 0) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  std::uint32_t code = lead & (0xff >> size);
  for (const unsigned char next : text.substr(1, size - 1)) {
    if (next >> 6 != 0b10) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<std::uint32_t, 3> kLowestOfSize{0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLowestOfSize[size - 2] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

}  // namespace

std::optional<std::string_view> nearest_word(std::string_view word,
                                             std::span<const std::string_view> candidates) {
  const std::string typed = letters_of(word);
  std::optional<std::string_view> nearest;
  std::size_t least_distance = std::string::npos;

  for (const std::string_view candidate : candidates) {
    const std::string meant = letters_of(candidate);
    const bool abbreviated = typed.size() >= 3 && meant.starts_with(typed);
    const std::size_t distance = edit_distance(typed, meant);
    const bool close = distance <= (std::max(typed.size(), meant.size()) + 1) / 3;
    if ((close || abbreviated) && distance < least_distance) {
      nearest = candidate;
      least_distance = distance;
    }
  }
  return nearest;
}

std::string did_you_mean(std::string_view word, std::span<const std::string_view> candidates) {
  const auto nearest = nearest_word(word, candidates);
  return nearest ? fmt::format("; did you mean {}?", quote_word(*nearest)) : std::string{};
}

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t size = size_of_printable(text);
    result += size != 0 ? std::string{text.substr(0, size)}
                        : fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return result;
}

std::string quote_word(std::string_view word) { return '\'' + escaped(word) + '\''; }

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return upper_case(a) == upper_case(b);
}

std::string list_alternatives(std::span<const std::string_view> words) {
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? " or " : ", ";
    text += words[i];
  }
  return text;
}

std::string not_among(std::string_view word, std::span<const std::string_view> choices) {
  return fmt::format("{} is not {}{}", quote_word(word), list_alternatives(choices),
                     did_you_mean(word, choices));
}

std::string wrap_words(std::string_view text, std::size_t width, std::string_view indent) {
  std::string lines;
  std::size_t column = 0;
  for (const std::string_view word : split(text, ' ')) {
    if (column != 0 && column + 1 + word.size() > width) {
      lines.append("\n").append(indent);
      column = 0;
    }
    if (column != 0) {
      lines += ' ';
      ++column;
    }
    lines += word;
    column += word.size();
  }
  return lines;
}

}  // namespace softhca
