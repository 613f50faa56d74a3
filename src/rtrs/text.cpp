#include "rtrs/text.hpp"

#include <system_error>

namespace softhca::rtrs {

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "'";
  for (const unsigned char byte : text) {
    if (byte >= ' ' && byte <= '~') {
      quoted += static_cast<char>(byte);
    } else {
      quoted += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return quoted + "'";
}

std::string in_words(Duration duration) {
  const auto count = std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
  return count % 1000 == 0 ? std::to_string(count / 1000) + " s" : std::to_string(count) + " ms";
}

Error failure_to(std::string_view what, int code) {
  return {code, "cannot " + std::string{what} + ": " + std::generic_category().message(code)};
}

std::string_view name_of(PathState state) {
  constexpr std::string_view kNames[] = {"connecting", "connected", "disconnected"};
  return kNames[static_cast<int>(state)];
}

}  // namespace softhca::rtrs
