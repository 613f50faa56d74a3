// Turns a fault inside core/memory/guarded_copy.hpp into a return value, and leaves every other
// SIGSEGV and SIGBUS to the program.
#pragma once

#include <csignal>

#include "os/thread_flags.hpp"

namespace softhca {

/// Puts the guard in front of the program's handlers. Call before the first guarded access; later
/// calls cost one load.
void install_fault_guard();

/// `observer` runs in the signal handler, before a fault that the program does not handle ends it.
void observe_fatal_faults(void (*observer)(int signal));

namespace detail {
void unblock_fault_signals();
}  // namespace detail

/// Call on entry to anything that may make a guarded access: the kernel kills a process whose
/// thread faults with the signal blocked. Costs one load, unless the thread has just blocked it.
inline void guard_this_thread() {
  if ((thread_flags::word & thread_flags::kUnguarded) != 0) [[unlikely]] {
    detail::unblock_fault_signals();
  }
}

// The rest serves the hooks on the C library's signal functions.

constexpr bool is_fault_signal(int signal) { return signal == SIGSEGV || signal == SIGBUS; }

using SigactionFunction = int(int, const struct sigaction*, struct sigaction*);

/// Does for a fault signal what the program expects of `real_sigaction`, but keeps the guard in
/// front and out of sight.
int exchange_fault_action(SigactionFunction* real_sigaction, int signal,
                          const struct sigaction* action, struct sigaction* previous);

/// Call when the thread has added `blocked` to its mask, or made it its mask.
inline void note_blocked_signals(const sigset_t& blocked) {
  if (sigismember(&blocked, SIGSEGV) == 1 || sigismember(&blocked, SIGBUS) == 1) {
    thread_flags::word |= thread_flags::kUnguarded;
  }
}

}  // namespace softhca
