#include "os/descriptor_guards.hpp"

#include <atomic>
#include <ctime>
#include <utility>

#include "os/clock.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

/// 0 until the adapter has a thread.
constinit std::atomic<pid_t> guarded_process = 0;

/// The guards of one kind. Each side counts itself before it reads the other's count, so at least
/// one sees the other.
class GuardCount {
 public:
  void add() { ++count_; }
  void remove() {
    if (--count_ == 0 && is_overdue_) is_overdue_ = false;
  }
  void forget() {
    count_ = 0;
    is_overdue_ = false;
  }

  bool must_be_awaited() const { return count_ != 0 && !is_overdue_; }
  void await() {
    constexpr timespec kPause{.tv_nsec = 20'000};
    for (const Instant deadline = now() + 1s; must_be_awaited();
         raw_call(SYS_nanosleep, &kPause, nullptr)) {
      if (now() > deadline) is_overdue_ = true;
    }
  }

 private:
  std::atomic<int> count_ = 0;
  /// One of them is stuck, such as in a write to a full pipe. That costs the other side one wait.
  std::atomic<bool> is_overdue_ = false;
};

constinit GuardCount opening_guards;
constinit GuardCount closing_guards;

struct GuardsOfThread {
  bool is_adapters;
  int depth;
  /// Which count has the outermost guard, if any.
  GuardCount* counted_in;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local GuardsOfThread guards_of_thread{};

void count_guard_in(GuardCount& guards) {
  guards_of_thread.counted_in = &guards;
  guards.add();
}

void end_guard() {
  if (guards_of_thread.depth == 1 && guards_of_thread.counted_in != nullptr)
    std::exchange(guards_of_thread.counted_in, nullptr)->remove();
  --guards_of_thread.depth;
}

}  // namespace

OpeningGuard::OpeningGuard() {
  if (++guards_of_thread.depth != 1 || !guards_of_thread.is_adapters) return;
  count_guard_in(opening_guards);
  if (closing_guards.must_be_awaited()) closing_guards.await();
}

OpeningGuard::~OpeningGuard() { end_guard(); }

bool OpeningGuard::is_thread_covered() {
  return !guards_of_thread.is_adapters || guards_of_thread.depth != 0;
}

/// This side steps back, so that a program which closes all the time cannot starve the adapter.
void ClosingGuard::begin() {
  if (++guards_of_thread.depth != 1 || guarded_process == 0) return;
  count_guard_in(closing_guards);
  // A child of vfork() or clone() has a table of its own.
  while (opening_guards.must_be_awaited() && guarded_process == getpid()) {
    closing_guards.remove();
    opening_guards.await();
    closing_guards.add();
  }
}

void ClosingGuard::end() { end_guard(); }

bool ClosingGuard::holds_threads() { return guards_of_thread.counted_in == &closing_guards; }

void guard_descriptors_of_this_thread() {
  guards_of_thread.is_adapters = true;
  guarded_process = getpid();
}

void forget_descriptor_guards() {
  guarded_process = 0;
  guards_of_thread.counted_in = nullptr;
  opening_guards.forget();
  closing_guards.forget();
}

}  // namespace softhca
