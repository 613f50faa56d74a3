#include "sim/table_reader.hpp"

#include <algorithm>

namespace softhca::sim {

TableReader::TableReader(const toml::table& table, const Source& source, std::string prefix,
                         const std::vector<std::string_view>& keys)
    : table_{table}, source_{source}, prefix_{std::move(prefix)} {
  if (keys.empty()) return;
  for (const std::string_view key : this->keys()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    const std::string suggestion = did_you_mean(key, keys);
    refuse(key, "there is no such key" +
                    (suggestion.empty() ? "; use " + list_alternatives(keys) : suggestion));
  }
}

TableReader TableReader::table(std::string_view key,
                               const std::vector<std::string_view>& keys) const {
  static const toml::table empty;
  const toml::node* node = find(key);
  if (node != nullptr && !node->is_table()) refuse(key, "this must be a table");
  return nested(node != nullptr ? *node->as_table() : empty, key, keys);
}

TableReader TableReader::nested(const toml::table& table, std::string_view key,
                                const std::vector<std::string_view>& keys) const {
  return {table, source_, fmt::format("{}{}.", prefix_, key), keys};
}

std::vector<std::string_view> TableReader::keys() const {
  std::vector<std::string_view> all;
  for (const auto& [key, value] : table_) all.push_back(key.str());
  return all;
}

std::string TableReader::text_of(std::string_view key, const toml::node& node) const {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  refuse(key, "this must be a single value");
}

void TableReader::refuse(std::string_view key, std::string_view reason) const {
  const std::string full_key = prefix_ + std::string{key};
  const toml::node* node = find(key);
  const auto line = (node != nullptr ? node->source() : table_.source()).begin.line;
  std::string place = line != 0 ? fmt::format("{}:{}", source_.file_name, line) : source_.file_name;
  if (const auto origin = source_.origins.find(full_key); origin != source_.origins.end()) {
    place = origin->second;
  }
  throw BadScenario{fmt::format("{}: {}: {}", place, quote_word(full_key), reason)};
}

}  // namespace softhca::sim
