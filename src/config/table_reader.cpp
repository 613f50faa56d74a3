#include "config/table_reader.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"

namespace softhca {

TableReader::TableReader(const TomlValue& file, std::string_view source, std::uint64_t version)
    : table_{&file}, source_{source} {
  const TomlValue* given = find("version");
  if (given == nullptr) {
    refuse("version", fmt::format("it is missing; begin the file with 'version = {}'", version));
  } else if (parse_integer(given->text) != version) {
    refuse("version", fmt::format("{} is not {}, the format that this softhca reads",
                                  quote_word(given->text), version));
  }
}

const TomlValue* TableReader::find(std::string_view key) const {
  const auto entry = std::ranges::find(table_->items, key, &TomlValue::key);
  return entry != table_->items.end() ? &*entry : nullptr;
}

TableReader TableReader::table(std::string_view key) const {
  static const TomlValue empty;
  const TomlValue* entry = find(key);
  if (entry != nullptr && entry->is_table()) return nested(*entry, key);
  if (entry != nullptr) refuse(key, fmt::format("write it as [{}{}]", prefix_, key));
  return nested(empty, key);
}

TableReader TableReader::nested(const TomlValue& table, std::string_view key) const {
  TableReader reader = *this;
  reader.table_ = &table;
  reader.prefix_ = fmt::format("{}{}.", prefix_, key);
  return reader;
}

void TableReader::allow_only(const Names& names) const {
  for (const TomlValue& entry : entries()) {
    if (std::ranges::count(names, entry.key) != 0) continue;
    refuse(entry.key, not_among(entry.key, names));
    return;
  }
}

void TableReader::require(std::string_view key) const {
  if (!has(key)) refuse(key, "this key is required");
}

void TableReader::refuse(std::string_view key, std::string_view reason) const {
  const TomlValue* entry = find(key);
  check(entry != nullptr ? *entry : *table_, key, tl::unexpected{std::string{reason}});
}

void TableReader::check(const TomlValue& value, std::string_view key,
                        const Parsed<void>& parsed) const {
  if (parsed || !*outcome_) return;
  const std::string place =
      value.origin.empty() ? fmt::format("{}:{}", source_, value.line) : value.origin;
  *outcome_ =
      tl::unexpected{fmt::format("{}: {}{}: {}", place, prefix_, escaped(key), parsed.error())};
}

}  // namespace softhca
