// Taking apart text that a person typed. All of it is ASCII, whatever the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softhca {

std::string_view trim(std::string_view text);
/// The trimmed pieces between separators, less the empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string upper_case(std::string_view text);
/// Returns whether `text` had the prefix.
bool remove_prefix_ignoring_case(std::string_view& text, std::string_view prefix);
/// Decimal, or hexadecimal after "0x".
std::optional<std::uint64_t> parse_integer(std::string_view text);

}  // namespace softhca
