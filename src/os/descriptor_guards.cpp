#include "os/descriptor_guards.hpp"

#include <atomic>
#include <ctime>
#include <utility>

#include "os/clock.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

constexpr Duration kLongestWaitForGuard = 1s;

// Each side counts itself before it reads the other's count, so at least one sees the other.
constinit std::atomic<int> opening_guards = 0;
constinit std::atomic<int> closing_guards = 0;
/// 0 until the adapter has a thread.
constinit std::atomic<pid_t> guarded_process = 0;

struct GuardsOfThread {
  bool is_adapters;
  int depth;
  /// Which count has the outermost guard, if any.
  std::atomic<int>* counted_in;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local GuardsOfThread guards_of_thread{};

/// Returns false if the wait was given up. A child of clone() has only a copy of the count.
bool await_no_guards(const std::atomic<int>& guards, Instant deadline) {
  constexpr timespec kPause{.tv_nsec = 20'000};
  while (guards != 0) {
    if (now() > deadline || guarded_process != getpid()) return false;
    raw_call(SYS_nanosleep, &kPause, nullptr);
  }
  return true;
}

void count_guard_in(std::atomic<int>& guards) {
  guards_of_thread.counted_in = &guards;
  ++guards;
}

void end_guard() {
  if (guards_of_thread.depth == 1 && guards_of_thread.counted_in != nullptr)
    --*std::exchange(guards_of_thread.counted_in, nullptr);
  --guards_of_thread.depth;
}

}  // namespace

OpeningGuard::OpeningGuard() {
  if (++guards_of_thread.depth != 1 || !guards_of_thread.is_adapters) return;
  count_guard_in(opening_guards);
  if (closing_guards != 0) await_no_guards(closing_guards, now() + kLongestWaitForGuard);
}

OpeningGuard::~OpeningGuard() { end_guard(); }

bool OpeningGuard::is_thread_covered() {
  return !guards_of_thread.is_adapters || guards_of_thread.depth != 0;
}

/// This side steps back, so that a program which closes all the time cannot starve the adapter.
void ClosingGuard::begin() {
  if (++guards_of_thread.depth != 1 || guarded_process == 0) return;
  count_guard_in(closing_guards);
  if (opening_guards == 0) return;
  const Instant deadline = now() + kLongestWaitForGuard;
  for (bool can_wait = true; can_wait && opening_guards != 0; ++closing_guards) {
    --closing_guards;
    can_wait = await_no_guards(opening_guards, deadline);
  }
}

void ClosingGuard::end() { end_guard(); }

bool ClosingGuard::holds_threads() { return guards_of_thread.counted_in == &closing_guards; }

void guard_descriptors_of_this_thread() {
  guards_of_thread.is_adapters = true;
  guarded_process = getpid();
}

void forget_descriptor_guards() { opening_guards = closing_guards = guarded_process = 0; }

}  // namespace softhca
