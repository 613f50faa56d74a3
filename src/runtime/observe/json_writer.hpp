#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace softhca::runtime {

/// Builds one JSON object. A JSON library would be dead weight in every program that we preload.
class JsonObject {
 public:
  JsonObject& add(std::string_view key, std::string_view text) {
    std::string quoted = "\"";
    for (const unsigned char letter : text) {
      // Bytes beyond ASCII need not be UTF-8, so they become the characters of their numbers.
      const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
      quoted +=
          is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\u{:04x}", letter);
    }
    return add_raw(key, quoted + '"');
  }
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  JsonObject& add(std::string_view key, Number number) {
    return add_raw(key, fmt::format("{}", number));
  }
  JsonObject& add(std::string_view key, const JsonObject& object) {
    return add_raw(key, object.text());
  }
  JsonObject& add(std::string_view key, const std::vector<JsonObject>& objects) {
    std::string list;
    for (const JsonObject& object : objects) list += (list.empty() ? "" : ",") + object.text();
    return add_raw(key, '[' + list + ']');
  }

  std::string text() const { return '{' + members_ + '}'; }

 private:
  JsonObject& add_raw(std::string_view key, std::string_view value) {
    members_ += fmt::format("{}\"{}\":{}", members_.empty() ? "" : ",", key, value);
    return *this;
  }

  std::string members_;
};

}  // namespace softhca::runtime
