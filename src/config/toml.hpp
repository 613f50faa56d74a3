// TOML as a plain tree. Every single value is kept as text, so that `size = 4096`, `size = "4KiB"`
// and a word from the command line all go through the same parser.
#pragma once

#include <vector>

#include "core/base/quantities.hpp"

namespace softhca {

struct TomlValue {
  enum class Kind : std::uint8_t { kText, kDate, kList, kTable };

  Kind kind = Kind::kText;
  /// Empty in a list.
  std::string key;
  /// For the other kinds, something that a message can quote and no parser accepts: "[...]".
  std::string text;
  /// In the order of the file.
  std::vector<TomlValue> items;
  std::uint32_t line = 1;
  /// For a value that is not the file's own, what to blame instead of a line: "--seed".
  std::string origin;

  bool is_list() const { return kind == Kind::kList; }
  bool is_table() const { return kind == Kind::kTable; }
  bool is_list_of_tables() const;
};

/// An error begins with `source` and the line.
Parsed<TomlValue> parse_toml(std::string_view text, std::string_view source);

}  // namespace softhca
