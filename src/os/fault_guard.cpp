// The kernel keeps the program's own mask and flags, with one of our entry points as the handler.
// Each entry point stands for one handler of the program, for good. So the current action is
// recorded in the kernel alone: nothing needs a lock, and a vfork child that resets its handlers
// (as Python's does) cannot disturb its parent.
#include "os/fault_guard.hpp"

#include <pthread.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "core/memory/guarded_copy.hpp"

// The C library's sigaction, under a name that neither we nor the sanitizers interpose.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*) noexcept;

namespace softhca {
namespace {

/// The parts of the program's action that the kernel cannot keep for us. All zero is SIG_DFL.
struct ProgramHandler {
  std::uint64_t address : 62;
  std::uint64_t takes_info : 1;
  std::uint64_t runs_once : 1;

  bool operator==(const ProgramHandler&) const = default;
};

constexpr std::size_t kEntryPointCount = 64;

/// Element 0 stays SIG_DFL; in the others that value means free.
constinit std::array<std::atomic<ProgramHandler>, kEntryPointCount> program_handlers{};
constinit std::atomic<bool> guard_is_wanted = false;
constinit std::atomic<bool> guard_is_installed = false;
constinit std::atomic<void (*)(int)> fatal_fault_observer = nullptr;

void handle_fault_signal(std::size_t entry, int signal, siginfo_t* info, void* context);

template <std::size_t kEntry>
void fault_entry_point(int signal, siginfo_t* info, void* context) {
  handle_fault_signal(kEntry, signal, info, context);
}

constexpr auto kEntryPoints = []<std::size_t... kEntries>(std::index_sequence<kEntries...>) {
  return std::array{&fault_entry_point<kEntries>...};
}(std::make_index_sequence<kEntryPointCount>{});

std::optional<std::size_t> entry_of(const struct sigaction& action) {
  const auto* found = std::ranges::find(kEntryPoints, action.sa_sigaction);
  if (found == kEntryPoints.end()) return std::nullopt;
  return found - kEntryPoints.begin();
}

std::optional<std::size_t> claim_entry(ProgramHandler handler) {
  if (handler == ProgramHandler{}) return 0;
  for (std::size_t entry = 1; entry < kEntryPointCount; ++entry) {
    ProgramHandler held{};
    const bool was_free = program_handlers[entry].compare_exchange_strong(held, handler);
    if (was_free || held == handler) return entry;
  }
  return std::nullopt;
}

/// A program with more distinct handlers than we have entry points gets the excess unguarded.
struct sigaction with_guard(struct sigaction action) {
  if (entry_of(action)) return action;
  const auto entry = claim_entry({.address = reinterpret_cast<std::uintptr_t>(action.sa_handler),
                                  .takes_info = (action.sa_flags & SA_SIGINFO) != 0,
                                  .runs_once = (action.sa_flags & SA_RESETHAND) != 0});
  if (!entry) return action;
  action.sa_sigaction = kEntryPoints[*entry];
  action.sa_flags = static_cast<int>((action.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
  return action;
}

struct sigaction without_guard(struct sigaction action) {
  const auto entry = entry_of(action);
  if (!entry) return action;
  const ProgramHandler handler = program_handlers[*entry];
  action.sa_handler = reinterpret_cast<sighandler_t>(std::uintptr_t{handler.address});
  if (!handler.takes_info) action.sa_flags &= ~SA_SIGINFO;
  if (handler.runs_once) action.sa_flags |= static_cast<int>(SA_RESETHAND);
  return action;
}

void guard_current_action(int signal) {
  struct sigaction expected{};
  if (__sigaction(signal, nullptr, &expected) != 0) return;
  // If another thread sets an action in between, ours displaces it: put that one back, guarded.
  for (struct sigaction wanted = expected;;) {
    const struct sigaction guarded = with_guard(wanted);
    if (__sigaction(signal, &guarded, &wanted) != 0) return;
    if (wanted.sa_handler == expected.sa_handler) return;
    expected = guarded;
  }
}

auto& program_counter_of(void* context) {
#if defined(__x86_64__)
  return static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
#else
  return static_cast<ucontext_t*>(context)->uc_mcontext.pc;
#endif
}

/// Whether the interrupted instruction caused the signal, as opposed to kill() and its kin.
bool is_synchronous(int signal, const siginfo_t& info) {
  return info.si_code > 0 && !(signal == SIGBUS && info.si_code == BUS_MCEERR_AO);
}

void set_plain_action(int signal, const struct sigaction& action) {
  const int saved_errno = errno;
  __sigaction(signal, &action, nullptr);
  errno = saved_errno;
}

/// The process dies after the handler returns, so that a core dump shows the program's own state.
void take_default_action(int signal, bool will_fault_again) {
  if (const auto observer = fatal_fault_observer.load()) observer(signal);
  set_plain_action(signal, {});
  if (!will_fault_again) raise(signal);
}

[[gnu::noinline]] void handle_fault_signal(std::size_t entry, int signal, siginfo_t* info,
                                           void* context) {
  // A handler that found ours with a raw system call may chain to it without the details.
  const bool faulted = info != nullptr && context != nullptr && is_synchronous(signal, *info);
  if (faulted) {
    auto& program_counter = program_counter_of(context);
    if (const auto recovery = fault_recovery_address(program_counter)) {
      program_counter = static_cast<std::remove_reference_t<decltype(program_counter)>>(*recovery);
      return;
    }
  }

  const ProgramHandler handler = program_handlers[entry];
  const std::uintptr_t address = handler.address;
  const auto plain = reinterpret_cast<sighandler_t>(address);
  if (plain == SIG_IGN && !faulted) return;
  if (plain == SIG_IGN || plain == SIG_DFL) return take_default_action(signal, faulted);

  if (handler.runs_once) set_plain_action(signal, with_guard({}));
  // The signal is blocked now, and stays so if the handler leaves by longjmp.
  thread_flags::word |= thread_flags::kUnguarded;
  if (handler.takes_info) {
    reinterpret_cast<void (*)(int, siginfo_t*, void*)>(address)(signal, info, context);
  } else {
    plain(signal);
  }
}

}  // namespace

void install_fault_guard() {
  if (guard_is_installed.load(std::memory_order_acquire)) return;
  guard_is_wanted = true;
  guard_current_action(SIGSEGV);
  guard_current_action(SIGBUS);
  guard_is_installed = true;
}

void observe_fatal_faults(void (*observer)(int signal)) { fatal_fault_observer = observer; }

void detail::unblock_fault_signals() {
  sigset_t faults;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  sigaddset(&faults, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
  thread_flags::word &= ~thread_flags::kUnguarded;
}

int exchange_fault_action(SigactionFunction* real_sigaction, int signal,
                          const struct sigaction* action, struct sigaction* previous) {
  const bool guarding = guard_is_wanted;
  struct sigaction guarded{};
  if (guarding && action != nullptr) {
    guarded = with_guard(*action);
    action = &guarded;
  }
  if (real_sigaction(signal, action, previous) != 0) return -1;
  if (previous != nullptr) *previous = without_guard(*previous);
  // Another thread installed the guard meanwhile, and this action may have displaced it.
  if (!guarding && guard_is_wanted) guard_current_action(signal);
  return 0;
}

}  // namespace softhca
