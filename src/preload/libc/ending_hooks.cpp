// The calls with which a program sends itself a signal that may end it. They are hooked by name
// and leave by a tail call, so that the backtrace of a crash shows the C library, as it always has.
// _exit() and execve() are in system_call_hooks.cpp.
#include <csignal>
#include <cstdlib>

#include "preload/common/process_device.hpp"
#include "preload/interpose/next_symbol.hpp"

namespace softhca::preload {

SOFTHCA_HOOK int raise(int signal) noexcept {
  finish_acknowledging();
  return SOFTHCA_NEXT(raise)(signal);
}

SOFTHCA_HOOK int kill(pid_t process, int signal) noexcept {
  finish_acknowledging();
  return SOFTHCA_NEXT(kill)(process, signal);
}

// Under its own name it would be [[noreturn]], and the compiler would keep its frame.
SOFTHCA_HOOK void hooked_abort() noexcept asm("abort");
void hooked_abort() noexcept {
  finish_acknowledging();
  void (*volatile next)() noexcept = SOFTHCA_NEXT(abort);
  next();
}

}  // namespace softhca::preload
