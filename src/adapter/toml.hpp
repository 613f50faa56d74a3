// toml++, with the settings that all its users must share.
#pragma once

#include "base/words.hpp"

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0

// Version 3.3 asserts things that a bad file such as "[?]" makes false, and then goes on to report
// the error. With NDEBUG it would have clang assume them instead.
#define TOML_ASSERT(condition) static_assert(true)
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

namespace softhca::adapter {

/// toml++ quotes some bad input as it is, control characters and all.
inline std::string describe_syntax_error(const toml::parse_error& error) {
  const std::string quoted = quote_word(error.description());
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace softhca::adapter
