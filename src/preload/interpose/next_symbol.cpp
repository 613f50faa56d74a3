#include "preload/interpose/next_symbol.hpp"

#include <dlfcn.h>

#include <cerrno>

namespace softhca::preload {

// The linker marks the ends of the section.
extern NextSymbol next_symbols_begin[] asm("__start_softhca_next");
extern NextSymbol next_symbols_end[] asm("__stop_softhca_next");

void* NextSymbol::look_up() noexcept {
  const int saved_errno = errno;
  void* found = dlsym(RTLD_NEXT, name_);
  address_.store(found, std::memory_order_relaxed);
  errno = saved_errno;
  return found;
}

void NextSymbol::look_up_all() {
  for (NextSymbol* symbol = next_symbols_begin; symbol != next_symbols_end; ++symbol) {
    symbol->address();
  }
}

}  // namespace softhca::preload
