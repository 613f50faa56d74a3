#include "block/signal_watch.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "rtrs/thread.hpp"

namespace softhca::block {
namespace {

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGQUIT, SIGHUP};

sem_t signalled;
sem_t dismissed;
std::array<struct sigaction, NSIG> earlier_actions;

void on_ending_signal(int number) {
  const int saved_errno = errno;
  sem_post(&signalled);
  earlier_actions[number].sa_handler(number);
  errno = saved_errno;
}

}  // namespace

SignalWatch::SignalWatch(std::function<void()> clean_up) {
  sem_init(&signalled, 0, 0);
  sem_init(&dismissed, 0, 0);
  thread_ = rtrs::start_thread("block-ending", [clean_up = std::move(clean_up)] {
    while (sem_wait(&signalled) != 0) {
    }
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    ++deadline.tv_sec;
    if (sem_timedwait(&dismissed, &deadline) == 0) return;
    clean_up();
    _exit(0);
  });

  for (const int number : kEndingSignals) {
    sigaction(number, nullptr, &earlier_actions[number]);
    struct sigaction action = earlier_actions[number];
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) continue;
    action.sa_handler = on_ending_signal;
    sigaction(number, &action, nullptr);
  }
}

SignalWatch::~SignalWatch() {
  for (const int number : kEndingSignals) sigaction(number, &earlier_actions[number], nullptr);
  sem_post(&dismissed);
  sem_post(&signalled);
  thread_.join();
}

}  // namespace softhca::block
