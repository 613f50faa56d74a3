// How a hook on a function of the C library is declared, and how it reaches the real function.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>

/// Marks the definition of a hook. Hooks stay out of exports.map: a symbol without a version
/// satisfies an import of any version.
#define SOFTHCA_HOOK extern "C" [[gnu::visibility("default")]]

/// The definition of the function `name` that the program would get without us.
#define SOFTHCA_NEXT(name) (::softhca::dropin::next_symbol<#name, decltype(::name)>())

namespace softhca::dropin {

template <std::size_t kSize>
struct SymbolName {
  constexpr SymbolName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize]{};
};

[[gnu::cold, gnu::noinline]] inline void* look_up_next_symbol(const char* name) {
  const int saved_errno = errno;
  void* address = dlsym(RTLD_NEXT, name);
  errno = saved_errno;
  return address;
}

/// Works before any constructor has run. After the first call it is one load, and so safe in a
/// signal handler.
template <SymbolName kName, typename Function>
Function* next_symbol() {
  static constinit std::atomic<void*> cached = nullptr;
  void* address = cached.load(std::memory_order_relaxed);
  if (address == nullptr) [[unlikely]] {
    address = look_up_next_symbol(kName.text);
    cached.store(address, std::memory_order_relaxed);
  }
  return reinterpret_cast<Function*>(address);
}

}  // namespace softhca::dropin
