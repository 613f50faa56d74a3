// dlsym() on a handle of the stock libibverbs would ignore the preload, so a program that asks for
// that library gets this one. dlopen_stub.S is the hook itself.
#include <dlfcn.h>

#include "preload/interpose/loaded_libraries.hpp"
#include "preload/interpose/next_symbol.hpp"

namespace softhca::preload {

/// Returned in two registers.
struct DlopenCall {
  const char* name;
  void* (*function)(const char*, int);
};

extern "C" DlopenCall softhca_plan_dlopen(const char* name) {
  NextSymbol::look_up_all();
  // Python wheels carry copies named libibverbs-HASH.so.
  const bool names_libibverbs =
      name != nullptr && (is_file_of(name, "libibverbs.so") || is_file_of(name, "libibverbs-"));
  Dl_info self{};
  if (names_libibverbs && dladdr(reinterpret_cast<void*>(&real_dlopen), &self) != 0) {
    name = self.dli_fname;
  }
  return {.name = name, .function = SOFTHCA_NEXT(dlopen)};
}

}  // namespace softhca::preload
