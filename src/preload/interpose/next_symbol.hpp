// How a hook on a function of the C library is declared, and how it reaches the real function.
#pragma once

#include <atomic>

/// Marks the definition of a hook. Hooks stay out of exports.map: a symbol without a version
/// satisfies an import of any version.
#define SOFTHCA_HOOK extern "C" [[gnu::visibility("default")]]

/// The definition of the function `name` that the program would get without us. Works before any
/// constructor has run. After the first use it is one load, and so safe in a signal handler.
/// Not for inline functions or templates, whose variables GCC cannot put in a named section.
#define SOFTHCA_NEXT(name)                                                                        \
  ([] {                                                                                           \
    [[gnu::section("softhca_next")]] static constinit softhca::preload::NextSymbol symbol{#name}; \
    return reinterpret_cast<decltype(&::name)>(symbol.address());                                 \
  }())

namespace softhca::preload {

class alignas(16) NextSymbol {
 public:
  constexpr explicit NextSymbol(const char* name) : name_{name} {}

  void* address() {
    void* known = address_.load(std::memory_order_relaxed);
    return known != nullptr ? known : look_up();
  }

  /// A look-up takes the loader's lock and discards the text of dlerror(). So all are done before
  /// the program's first dlopen(), from when on either could matter to it.
  static void look_up_all();

 private:
  [[gnu::cold]] void* look_up() noexcept;

  const char* name_;
  std::atomic<void*> address_ = nullptr;
};

}  // namespace softhca::preload
