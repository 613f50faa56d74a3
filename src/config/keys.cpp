#include "config/keys.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/base/words.hpp"

namespace softhca {

tl::unexpected<std::string> is_not(std::string_view text, std::string_view wanted) {
  return tl::unexpected{fmt::format("{} is not {}", quote_word(text), wanted)};
}

Parsed<std::size_t> parse_choice(std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find_if(
      choices, [&](std::string_view choice) { return equal_ignoring_case(choice, text); });
  if (found != choices.end()) return found - choices.begin();
  return tl::unexpected{not_among(text, choices)};
}

bool is_plain_name(std::string_view text, std::size_t longest) {
  const auto is_allowed = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '.' || letter == '_' || letter == '-';
  };
  return !text.empty() && text.size() <= longest && std::ranges::all_of(text, is_allowed);
}

Parsed<std::uint32_t> parse_mtu(std::string_view text) {
  constexpr std::string_view kSizes[] = {"256", "512", "1024", "2048", "4096"};
  return parse_choice(text, kSizes).map([](std::size_t index) { return 256U << index; });
}

}  // namespace softhca
