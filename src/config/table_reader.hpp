// The schema reader, for every kind of TOML file that softhca takes.
#pragma once

#include <algorithm>
#include <memory>

#include "config/keys.hpp"
#include "config/toml.hpp"

namespace softhca {

/// Reads one table. The readers of a file keep its first mistake, as "FILE:LINE: KEY: REASON", and
/// leave a field with a bad value as it was. So a caller reads on, and asks for outcome() once.
class TableReader {
 public:
  using Names = std::vector<std::string_view>;

  /// Begins with the file's `version`, since the keys of another would give misleading errors.
  TableReader(const TomlValue& file, std::string_view source, std::uint64_t version);

  Parsed<void> outcome() const { return *outcome_; }

  std::span<const TomlValue> entries() const { return table_->items; }
  const TomlValue* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  /// An empty one if the key is absent.
  TableReader table(std::string_view key) const;
  /// For one of the tables that `key` lists.
  TableReader nested(const TomlValue& table, std::string_view key) const;

  /// Applies `keys`. Any other key is a mistake, unless it is in `others` for the caller to read.
  template <typename Target>
  void read(Target& target, SettingKeys<Target> keys, const Names& others = {}) const {
    Names names = key_names<Target>(keys);
    names.insert(names.end(), others.begin(), others.end());
    allow_only(names);
    for (const TomlValue& entry : entries()) {
      const auto key = std::ranges::find(keys, entry.key, &SettingKey<Target>::name);
      if (key != keys.end()) check(entry, entry.key, key->apply(target, entry.text));
    }
  }

  /// For a key whose meaning depends on others. Nothing happens if it is absent.
  template <typename Field, typename Parser>
  void read(std::string_view key, Field& field, const Parser& parse) const {
    if (const TomlValue* entry = find(key)) check(*entry, key, assign(field, parse(entry->text)));
  }

  void allow_only(const Names& names) const;
  void require(std::string_view key) const;

  /// Blames the key's line, or the table's if the key is absent.
  void refuse(std::string_view key, std::string_view reason) const;
  /// Blames `value`, which `key` holds or lists, if `parsed` is an error.
  void check(const TomlValue& value, std::string_view key, const Parsed<void>& parsed) const;

 private:
  const TomlValue* table_;
  /// The keys that lead to the table, each with a dot.
  std::string prefix_;
  std::string_view source_;
  std::shared_ptr<Parsed<void>> outcome_ = std::make_shared<Parsed<void>>();
};

}  // namespace softhca
