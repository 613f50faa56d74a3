// Keeps the fault guard in place whichever way the program sets its handlers and masks.
#include <pthread.h>

#include <cerrno>
#include <csignal>

#include "os/fault_guard.hpp"
#include "preload/interpose/next_symbol.hpp"

// Programs still call the System V functions.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

extern "C" sighandler_t bsd_signal(int, sighandler_t) noexcept;

namespace softhca::preload {
namespace {

constexpr int kBsdSignalFlags = SA_RESTART;
constexpr int kSystemVSignalFlags = static_cast<int>(SA_RESETHAND | SA_NODEFER);

/// The C library's signal() and its kin bypass the hook on sigaction, so they are rebuilt on it.
sighandler_t set_fault_handler(int number, sighandler_t handler, int flags) {
  if (handler == SIG_ERR) {
    errno = EINVAL;
    return SIG_ERR;
  }
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  struct sigaction previous{};
  return sigaction(number, &action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

sighandler_t set_or_hold_fault_handler(int number, sighandler_t handler) {
  struct sigaction current{};
  if (sigaction(number, nullptr, &current) != 0) return SIG_ERR;
  if (handler != SIG_HOLD && set_fault_handler(number, handler, 0) == SIG_ERR) return SIG_ERR;

  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigset_t blocked;
  sigprocmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &only, &blocked);
  return sigismember(&blocked, number) == 1 ? SIG_HOLD : current.sa_handler;
}

/// The mask is set as asked, since new threads and programs inherit it. The thread's next verb
/// unblocks the fault signals again.
void note_mask_change(int how, const sigset_t* set) {
  if (set != nullptr && how != SIG_UNBLOCK) note_blocked_signals(*set);
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;
using softhca::is_fault_signal;

SOFTHCA_HOOK int sigaction(int number, const struct sigaction* action,
                           struct sigaction* previous) noexcept {
  auto* real = SOFTHCA_NEXT(sigaction);
  if (!is_fault_signal(number)) return real(number, action, previous);
  return softhca::exchange_fault_action(real, number, action, previous);
}

#define SOFTHCA_SIGNAL_HOOK(name, flags)                                      \
  SOFTHCA_HOOK sighandler_t name(int number, sighandler_t handler) noexcept { \
    if (!is_fault_signal(number)) return SOFTHCA_NEXT(name)(number, handler); \
    return set_fault_handler(number, handler, flags);                         \
  }

SOFTHCA_SIGNAL_HOOK(signal, kBsdSignalFlags)
SOFTHCA_SIGNAL_HOOK(bsd_signal, kBsdSignalFlags)
SOFTHCA_SIGNAL_HOOK(ssignal, kBsdSignalFlags)
SOFTHCA_SIGNAL_HOOK(sysv_signal, kSystemVSignalFlags)
// What signal() compiles to in strict ISO C.
SOFTHCA_SIGNAL_HOOK(__sysv_signal, kSystemVSignalFlags)

SOFTHCA_HOOK sighandler_t sigset(int number, sighandler_t handler) noexcept {
  if (!is_fault_signal(number)) return SOFTHCA_NEXT(sigset)(number, handler);
  return set_or_hold_fault_handler(number, handler);
}

SOFTHCA_HOOK int sigignore(int number) noexcept {
  if (!is_fault_signal(number)) return SOFTHCA_NEXT(sigignore)(number);
  return set_fault_handler(number, SIG_IGN, 0) == SIG_ERR ? -1 : 0;
}

SOFTHCA_HOOK int sigprocmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  note_mask_change(how, set);
  return SOFTHCA_NEXT(sigprocmask)(how, set, previous);
}

SOFTHCA_HOOK int pthread_sigmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  note_mask_change(how, set);
  return SOFTHCA_NEXT(pthread_sigmask)(how, set, previous);
}
