// Text for a POSIX shell.
#pragma once

#include <string>
#include <string_view>

namespace softhca::cli {

/// Within single quotes, only a single quote means anything to the shell.
inline std::string quote_for_shell(std::string_view value) {
  std::string text = "'";
  for (const char letter : value) text += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return text + "'";
}

}  // namespace softhca::cli
