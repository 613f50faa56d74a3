// toml++, with the settings that all its users must share.
#pragma once

#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0

// Version 3.3 asserts things that a bad file such as "[?]" makes false, and then goes on to report
// the error. With NDEBUG it would have clang assume them instead.
#define TOML_ASSERT(condition) static_assert(true)
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")
