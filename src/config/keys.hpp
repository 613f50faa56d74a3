// One way to describe a setting, whether it comes from a file or from the command line: a name, and
// a function that parses a text into its place.
#pragma once

#include <span>
#include <type_traits>

#include "core/base/quantities.hpp"

namespace softhca {

template <typename Target>
struct SettingKey {
  const char* name;
  /// Stores `text` in `target`, or says what is wrong with it.
  Parsed<void> (*apply)(Target& target, std::string_view text);

  // For a key that is an option. A flag has no placeholder.
  const char* placeholder = nullptr;
  const char* help = nullptr;
  bool is_repeatable = false;

  /// For a key that is written out again: its value, in the syntax of TOML.
  std::string (*format)(const Target& target) = nullptr;
};

/// As a parameter this takes any array of keys, and leaves `Target` to be deduced from another.
template <typename Target>
using SettingKeys = std::span<const SettingKey<std::type_identity_t<Target>>>;

template <typename Field, typename Value>
Parsed<void> assign(Field& field, const Parsed<Value>& parsed) {
  return parsed.map([&](const Value& value) { field = static_cast<Field>(value); });
}

/// The `apply` of a key that is one member, read by one parser.
template <auto kMember, auto kParse>
inline constexpr auto kStore = [](auto& target, std::string_view text) -> Parsed<void> {
  return assign(target.*kMember, kParse(text));
};

/// "'0' is not WANTED".
tl::unexpected<std::string> is_not(std::string_view text, std::string_view wanted);

/// The position of `text` among `choices`, in any letter case.
Parsed<std::size_t> parse_choice(std::string_view text, std::span<const std::string_view> choices);

/// Letters, digits, '.', '_' and '-', which can be part of a path or of a socket's name.
bool is_plain_name(std::string_view text, std::size_t longest);

/// In bytes, from 256 to 4096.
Parsed<std::uint32_t> parse_mtu(std::string_view text);

template <std::uint64_t kLeast, std::uint64_t kGreatest>
Parsed<std::uint64_t> parse_count(std::string_view text) {
  return parse_whole_number(text, kLeast, kGreatest);
}

/// Narrows `parse` to the values from `least` to `greatest`, which it must itself accept.
template <typename Value>
Parsed<Value> parse_between(Parsed<Value> (*parse)(std::string_view), std::string_view text,
                            const std::string& least, const std::string& greatest) {
  Parsed<Value> value = parse(text);
  if (!value || (*value >= *parse(least) && *value <= *parse(greatest))) return value;
  return is_not(text, "from " + least + " to " + greatest);
}

}  // namespace softhca
