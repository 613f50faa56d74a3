// Each case runs in a fresh process, with the guard installed before the program's set-up or after.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "test_device.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

using testing::ExitedWithCode;
using testing::KilledBySignal;

constexpr int kHandled = 42;
constexpr int kCheckFailed = 43;

char* const forbidden =
    static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
volatile sig_atomic_t fault_is_expected = 0;

void require(bool condition) {
  if (!condition) _exit(kCheckFailed);
}

void exit_as_handled(int) { _exit(fault_is_expected != 0 ? kHandled : kCheckFailed); }

/// First a fault of the device's, which the program must not notice, and then one of its own.
void fault_twice() {
  require(!guest_read_byte(forbidden));
  fault_is_expected = 1;
  *static_cast<volatile char*>(forbidden) = 1;
}

bool is_blocked(int number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, number) == 1;
}

struct sigaction action_of(sighandler_t handler, unsigned flags = 0) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  return action;
}

class ProgramSignals : public testing::TestWithParam<bool> {
 protected:
  template <typename SetUpProgram>
  static void with_guard(SetUpProgram set_up) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    if (GetParam()) guest_install_guard();
    set_up();
    guest_install_guard();
  }

  static void set_action(const struct sigaction& action) {
    with_guard([&] { require(sigaction(SIGSEGV, &action, nullptr) == 0); });
  }
};

INSTANTIATE_TEST_SUITE_P(, ProgramSignals, testing::Bool(), [](const auto& test) {
  return test.param ? "GuardFirst" : "ProgramFirst";
});

TEST_P(ProgramSignals, EveryWayOfSettingAHandlerLeavesBothItAndTheGuardWorking) {
  for (const auto set : {signal, ssignal, sysv_signal, __sysv_signal, sigset}) {
    const auto run = [&] {
      with_guard([&] {
        set(SIGSEGV, SIG_IGN);
        require(set(SIGSEGV, exit_as_handled) == SIG_IGN);
      });
      fault_twice();
    };
    EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
  }
}

TEST_P(ProgramSignals, AHandlerGetsItsDetailsAndMaskAndCanResume) {
  const auto run = [] {
    struct sigaction action = action_of(nullptr, SA_SIGINFO);
    sigaddset(&action.sa_mask, SIGUSR1);
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      require(info->si_addr == forbidden && is_blocked(SIGUSR1) && is_blocked(SIGSEGV));
      mprotect(forbidden, 1, PROT_READ | PROT_WRITE);
    };
    set_action(action);
    fault_twice();
    _exit(*forbidden == 1 ? kHandled : kCheckFailed);
  };
  EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
}

TEST_P(ProgramSignals, AOneShotHandlerRunsOnceAndTheGuardStays) {
  const auto run = [] {
    const auto once = [](int) {
      require(fault_is_expected == 1 && !is_blocked(SIGSEGV) && !guest_read_byte(forbidden));
      fault_is_expected = 0;
      require(write(STDERR_FILENO, "ran", 3) == 3);
    };
    set_action(action_of(once, SA_RESETHAND | SA_NODEFER));
    fault_twice();
  };
  EXPECT_EXIT(run(), KilledBySignal(SIGSEGV), "ran");
}

TEST_P(ProgramSignals, TheProgramReadsBackWhatItSet) {
  const auto run = [] {
    constexpr unsigned kFlags = SA_RESETHAND | SA_ONSTACK;
    set_action(action_of(exit_as_handled, kFlags));
    struct sigaction seen{};
    sigaction(SIGSEGV, nullptr, &seen);
    require(seen.sa_handler == exit_as_handled);
    require((seen.sa_flags & (kFlags | SA_SIGINFO | SA_NODEFER)) == kFlags);
    _exit(kHandled);
  };
  EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
}

TEST_P(ProgramSignals, AFaultKillsUnlessHandledAndSoDoesASentSignalUnlessIgnored) {
  EXPECT_EXIT((set_action(action_of(SIG_DFL)), fault_twice()), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((set_action(action_of(SIG_IGN)), fault_twice()), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((set_action(action_of(SIG_DFL)), raise(SIGSEGV)), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((with_guard([] { sigignore(SIGBUS); }), raise(SIGBUS), _exit(kHandled)),
              ExitedWithCode(kHandled), "");
}

TEST_P(ProgramSignals, BlockingEverySignalAgainAndAgainIsSafe) {
  const auto run = [] {
    set_action(action_of(SIG_DFL));
    sigset_t all;
    sigfillset(&all);
    for (const auto set_mask : {sigprocmask, pthread_sigmask, sigprocmask}) {
      set_mask(SIG_SETMASK, &all, nullptr);
      std::thread{[] { require(!guest_read_byte(forbidden)); }}.join();
      require(!guest_read_byte(forbidden) && is_blocked(SIGUSR1));
    }
    _exit(kHandled);
  };
  EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
}

TEST_P(ProgramSignals, AHandlerMayLeaveByAJumpThatKeepsTheSignalBlocked) {
  const auto run = [] {
    static sigjmp_buf resume;
    set_action(action_of([](int) { siglongjmp(resume, 1); }));
    if (sigsetjmp(resume, 0) == 0) fault_twice();
    _exit(guest_read_byte(forbidden) ? kCheckFailed : kHandled);
  };
  EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
}

TEST_P(ProgramSignals, AChildThatSharesMemoryCannotResetItsParentsHandler) {
  const auto run = [] {
    set_action(action_of(exit_as_handled));
    std::vector<char> stack(1 << 18);
    const auto reset = [](void*) { return signal(SIGSEGV, SIG_DFL) == exit_as_handled ? 0 : 1; };
    int status = -1;
    waitpid(clone(reset, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr),
            &status, 0);
    require(status == 0);
    fault_twice();
  };
  EXPECT_EXIT(run(), ExitedWithCode(kHandled), "");
}

#if defined(__SANITIZE_ADDRESS__)
TEST_P(ProgramSignals, AddressSanitizerStillReportsTheProgramsFault) {
  EXPECT_DEATH((with_guard([] {}), fault_twice()), "caused by a WRITE memory access");
}
#endif

}  // namespace
