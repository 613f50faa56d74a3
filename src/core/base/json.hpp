#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace softhca {

/// Keeps members in the order in which they were added.
using Json = nlohmann::ordered_json;

/// In ASCII. Names come from users and peers, so bytes that are not UTF-8 become U+FFFD.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace softhca
