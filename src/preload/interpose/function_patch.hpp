// Replaces functions of a loaded library in place. A preloaded symbol would not do for these: the
// library's own calls, such as those of glibc's free() to munmap(), do not go through the loader.
#pragma once

#include <span>

namespace softhca::preload {

struct Replacement {
  const char* name;
  /// Has the same signature, and does all the work: the original cannot be called afterwards.
  const void* function;
};

/// Makes each function of `library` jump to its replacement. One whose code is no longer that of
/// the library's file is left as it is, since a debugger or another library has patched it first.
/// Returns 0, or the errno with which the system refused. A library that is not loaded is no error.
int replace_functions(const char* library, std::span<const Replacement> replacements);

}  // namespace softhca::preload
