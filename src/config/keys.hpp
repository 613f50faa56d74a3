// One way to describe a setting, whether it comes from a file or from the command line: a name, and
// a function that parses a text into its place.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include <fmt/format.h>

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

  /// For a key that is written out again: its value, as text.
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
template <auto kMember, auto& kParse>
inline constexpr auto kStore = [](auto& target, std::string_view text) -> Parsed<void> {
  return assign(target.*kMember, kParse(text));
};

inline constexpr auto kFormatBare = [](auto value) { return fmt::format("{}", value); };

template <typename Target, typename Field>
Target owner_of(Field Target::*);

/// A key that is one member, and that is written out again.
template <auto kMember, auto& kParse, auto& kFormat = kFormatBare>
constexpr auto key_of(const char* name) {
  using Target = decltype(owner_of(kMember));
  const auto format = [](const Target& target) { return kFormat(target.*kMember); };
  return SettingKey<Target>{.name = name, .apply = kStore<kMember, kParse>, .format = format};
}

template <typename Target>
std::vector<std::string_view> key_names(SettingKeys<Target> keys) {
  std::vector<std::string_view> names;
  for (const SettingKey<Target>& key : keys) names.emplace_back(key.name);
  return names;
}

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

/// For an enumeration, whose names are `kNames`.
template <auto& kNames>
Parsed<std::size_t> parse_one_of(std::string_view text) {
  return parse_choice(text, kNames);
}

/// Narrows `parse` to the values from `least` to `greatest`, which it must itself accept.
template <typename Value>
struct Between {
  Parsed<Value> operator()(std::string_view text) const {
    Parsed<Value> value = parse(text);
    if (!value || (*value >= *parse(least) && *value <= *parse(greatest))) return value;
    return is_not(text, fmt::format("from {} to {}", least, greatest));
  }

  Parsed<Value> (*parse)(std::string_view);
  std::string_view least;
  std::string_view greatest;
};

}  // namespace softhca
