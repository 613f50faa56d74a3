// dlsym() on a handle of the stock libibverbs would ignore the preload, so a program that asks for
// that library gets this one. dlopen_stub.S is the hook itself.
#include "preload/interpose/dlopen_hook.hpp"

#include <dlfcn.h>

#include <string_view>

#include "preload/interpose/next_symbol.hpp"

namespace softhca::preload {
namespace {

/// Python wheels carry copies named libibverbs-HASH.so.
bool names_libibverbs(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("libibverbs.so") || name.starts_with("libibverbs-");
}

}  // namespace

void* real_dlopen(const char* name, int flags) { return SOFTHCA_NEXT(dlopen)(name, flags); }

/// Returned in two registers.
struct DlopenCall {
  const char* name;
  void* (*function)(const char*, int);
};

extern "C" DlopenCall softhca_plan_dlopen(const char* name) {
  NextSymbol::look_up_all();
  Dl_info self{};
  if (name != nullptr && names_libibverbs(name) &&
      dladdr(reinterpret_cast<void*>(&real_dlopen), &self) != 0) {
    name = self.dli_fname;
  }
  return {.name = name, .function = SOFTHCA_NEXT(dlopen)};
}

}  // namespace softhca::preload
