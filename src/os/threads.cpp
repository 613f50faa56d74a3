#include "os/threads.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>
#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "os/fork.hpp"
#include "os/no_cancel.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

struct TaskStatus {
  char state = 0;
  unsigned long ticks_run = 0;
  int threads = 0;
};

/// `task` is a folder of /proc.
std::optional<TaskStatus> status_of_task(const std::string& task) {
  const auto file =
      Descriptor::from(raw_open, fmt::format("/proc/{}/stat", task).c_str(), O_RDONLY);
  std::array<char, 512> text{};
  raw_call(SYS_read, file.get(), text.data(), text.size() - 1);
  // The fields follow the program's name, which is in brackets and may contain anything.
  const char* fields = std::strrchr(text.data(), ')');
  TaskStatus status;
  unsigned long system_ticks = 0;
  if (fields == nullptr ||
      std::sscanf(fields, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu %lu %*s %*s %*s %*s %d",
                  &status.state, &status.ticks_run, &system_ticks, &status.threads) != 4) {
    return std::nullopt;
  }
  status.ticks_run += system_ticks;
  return status;
}

/// Never more than there are: a thread counts itself.
constinit std::atomic<int> own_thread_count = 0;
constinit std::array<std::atomic<int>, 16> own_threads{};
constinit std::atomic<bool> main_thread_has_left = false;
constinit std::atomic_flag has_exit_watcher;

/// Returns when one of the program's threads has ended, or sooner. Before Linux 6.9 nothing tells
/// of a thread's end, and so this only sleeps.
void await_end_of_a_thread() {
  constexpr int kPidfdThread = O_EXCL;
  const std::vector<int> threads = other_threads();
  const auto chosen = std::ranges::find_if(threads, [](int thread) {
    return thread != getpid() &&
           std::ranges::none_of(own_threads, [&](int own) { return own == thread; });
  });
  const auto open_pidfd = [&] {
    return static_cast<int>(raw_call(__NR_pidfd_open, *chosen, kPidfdThread));
  };
  const Descriptor pidfd = chosen != threads.end() ? Descriptor::from(open_pidfd) : Descriptor{};
  pollfd ending{.fd = pidfd.get(), .events = POLLIN};
  // The chosen thread may be one of ours that has yet to count itself.
  poll(&ending, 1, pidfd ? 1000 : 20);
}

/// The C library ends the process when its last thread ends, which ours never do.
void exit_after_the_programs_threads() {
  for (;;) {
    const int own = own_thread_count;
    const auto process = status_of_task("self");
    // The main thread stays, as a zombie.
    if (process && process->state == 'Z' && process->threads == own + 1 && own == own_thread_count)
      std::exit(0);
    await_end_of_a_thread();
  }
}

void start_exit_watcher_if_needed() {
  if (!main_thread_has_left || own_thread_count == 0) return;
  const bool has_one = has_exit_watcher.test_and_set();
  if (has_one) return;
  const int error = start_own_thread("softhca-exit", exit_after_the_programs_threads);
  if (error != 0) has_exit_watcher.clear();
}

/// What a new thread is given. It lies on the starter's stack, as on the heap it would be a leak in
/// a forked child.
struct OwnThread {
  const char* name;
  std::function<void()> body;
  sem_t taken{};
};

void* run_own_thread(void* argument) {
  auto& thread = *static_cast<OwnThread*>(argument);
  guard_descriptors_of_this_thread();
  pthread_setname_np(pthread_self(), thread.name);
  const std::function<void()> body = std::move(thread.body);
  own_threads[own_thread_count++ % own_threads.size()] = current_thread_id();
  sem_post(&thread.taken);
  start_exit_watcher_if_needed();
  body();
  --own_thread_count;
  return nullptr;
}

void forget_own_threads() {
  own_thread_count = 0;
  main_thread_has_left = false;
  has_exit_watcher.clear();
  forget_descriptor_guards();
  watch_main_thread();
}

}  // namespace

int start_own_thread(const char* name, std::function<void()> body) {
  static constexpr ForkHandlers kHandlers{.in_child = forget_own_threads};
  take_part_in_fork(ForkPart::kThreads, kHandlers);
  watch_main_thread();

  const NoCancel guard;
  OwnThread own{name, std::move(body)};
  sem_init(&own.taken, 0, 0);
  sigset_t all;
  sigfillset(&all);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  // The mask is inherited, because clang's AddressSanitizer overrides one that is an attribute.
  sigset_t usual;
  raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &all, &usual, _NSIG / 8);
  const int error = pthread_create(&thread, &attributes, run_own_thread, &own);
  if (error == 0) TEMP_FAILURE_RETRY(sem_wait(&own.taken));
  sem_destroy(&own.taken);
  raw_call(SYS_rt_sigprocmask, SIG_SETMASK, &usual, nullptr, _NSIG / 8);
  pthread_attr_destroy(&attributes);
  return error;
}

void watch_main_thread() {
  static const std::optional<pthread_key_t> key = []() -> std::optional<pthread_key_t> {
    const auto on_leaving = [](void*) {
      main_thread_has_left = true;
      start_exit_watcher_if_needed();
    };
    pthread_key_t made{};
    return pthread_key_create(&made, on_leaving) == 0 ? std::optional{made} : std::nullopt;
  }();
  if (key && current_thread_id() == getpid()) pthread_setspecific(*key, &key);
}

int current_thread_id() { return static_cast<int>(raw_call(SYS_gettid)); }

std::vector<int> other_threads() {
  std::vector<int> threads;
  const OpeningGuard guard;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir("/proc/self/task"), closedir};
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const auto thread = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (thread != 0 && thread != current_thread_id()) threads.push_back(thread);
  }
  return threads;
}

void let_thread_move_on(int thread, const std::function<bool()>& has_arrived) {
  // The kernel rounds to ticks, so one may stand for no time at all.
  constexpr unsigned long kTicksOfAWhile = 2;
  const Instant deadline = now() + 10s;
  const std::string task = fmt::format("self/task/{}", thread);
  const auto first = status_of_task(task);
  auto status = first;
  while (first && status && (status->state == 'R' || status->state == 'D') && !has_arrived() &&
         status->ticks_run < first->ticks_run + kTicksOfAWhile && now() < deadline) {
    // Nothing tells of another thread's falling asleep.
    std::this_thread::sleep_for(200us);
    status = status_of_task(task);
  }
}

void let_other_threads_move_on() {
  for (const int thread : other_threads()) let_thread_move_on(thread, [] { return false; });
}

bool is_process_stopped(int process) {
  const auto status = status_of_task(std::to_string(process));
  return status && (status->state == 'T' || status->state == 't');
}

}  // namespace softhca
