#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <vector>

#include <fmt/format.h>

#include "config/toml.hpp"
#include "core/base/quantities.hpp"
#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca::sim {

struct BadScenario : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Reads the keys of one TOML table. It throws a BadScenario that says where and what is wrong.
///
/// Every value is read as text, so that `size = 4096`, `size = "4KiB"` and a word from the command
/// line all take one way.
class TableReader {
 public:
  /// Where the text came from.
  struct Source {
    std::string file_name;
    /// For values that are not the file's own, by their full keys.
    std::map<std::string, std::string> origins;
  };

  /// Refuses a key that is not among `keys`, unless that is empty.
  TableReader(const toml::table& table, const Source& source, std::string prefix,
              const std::vector<std::string_view>& keys);

  /// An empty one if the key is absent.
  TableReader table(std::string_view key, const std::vector<std::string_view>& keys) const;
  TableReader nested(const toml::table& table, std::string_view key,
                     const std::vector<std::string_view>& keys) const;
  const toml::node* find(std::string_view key) const { return table_.get(key); }
  std::vector<std::string_view> keys() const;

  template <typename Parser>
  auto parse(std::string_view key, const toml::node& node, const Parser& parser) const {
    const auto value = parser(text_of(key, node));
    if (!value) refuse(key, value.error());
    return *value;
  }

  template <typename Parser>
  auto optional(std::string_view key, const Parser& parser) const {
    const toml::node* node = find(key);
    return node != nullptr ? std::optional{parse(key, *node, parser)} : std::nullopt;
  }

  template <typename Parser>
  auto required(std::string_view key, const Parser& parser) const {
    const auto value = optional(key, parser);
    if (!value) refuse(key, "this key is required");
    return *value;
  }

  /// Leaves `field` as it is if the key is absent.
  template <typename T, typename Parser>
  void read(std::string_view key, T& field, const Parser& parser) const {
    if (const auto value = optional(key, parser)) field = *value;
  }

  std::string text_of(std::string_view key, const toml::node& node) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  const toml::table& table_;
  const Source& source_;
  std::string prefix_;
};

/// A parser of whole numbers in a range.
inline auto whole_number(std::uint64_t least, std::uint64_t greatest) {
  return [=](std::string_view text) { return parse_whole_number(text, least, greatest); };
}

/// Narrows `parser` to the values from `least` to `greatest`, which it must itself accept.
template <typename T>
auto between(Parsed<T> (*parser)(std::string_view), std::string_view least,
             std::string_view greatest) {
  return [=](std::string_view text) -> Parsed<T> {
    Parsed<T> value = parser(text);
    if (!value || (*value >= *parser(least) && *value <= *parser(greatest))) return value;
    return tl::unexpected{
        fmt::format("{} is not from {} to {}", quote_word(text), least, greatest)};
  };
}

/// A parser that gives the position of a word among `choices`.
inline auto one_of(std::vector<std::string_view> choices) {
  return [choices = std::move(choices)](std::string_view text) -> Parsed<std::size_t> {
    for (std::size_t i = 0; i < choices.size(); ++i) {
      if (equal_ignoring_case(text, choices[i])) return i;
    }
    return tl::unexpected{not_among(text, choices)};
  };
}

}  // namespace softhca::sim
