#include "core/base/text.hpp"

#include <charconv>

#include "core/base/words.hpp"

namespace softhca {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, length)); !piece.empty()) pieces.push_back(piece);
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return pieces;
}

/// Unlike std::toupper, this does not depend on the program's locale.
std::string upper_case(std::string_view text) {
  std::string upper{text};
  for (char& letter : upper) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return upper;
}

bool remove_prefix_ignoring_case(std::string_view& text, std::string_view prefix) {
  if (!equal_ignoring_case(text.substr(0, prefix.size()), prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<std::uint64_t> parse_integer(std::string_view text) {
  const int base = remove_prefix_ignoring_case(text, "0x") ? 16 : 10;
  std::uint64_t number = 0;
  const char* const begin = text.data();
  const auto [stop, error] = std::from_chars(begin, begin + text.size(), number, base);
  if (error != std::errc{} || stop != begin + text.size()) return std::nullopt;
  return number;
}

}  // namespace softhca
