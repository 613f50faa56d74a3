#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace softhca::rtrs {

/// Starts a thread that leaves all asynchronous signals to the program's own threads.
inline std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  struct Mask {
    sigset_t before;
    ~Mask() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } mask{};
  pthread_sigmask(SIG_BLOCK, &blocked, &mask.before);
  std::thread thread{std::move(body)};
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace softhca::rtrs
