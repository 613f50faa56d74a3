#include "os/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <cassert>
#include <map>
#include <mutex>
#include <utility>

#include "os/fork.hpp"
#include "os/no_cancel.hpp"
#include "os/raw_call.hpp"
#include "os/threads.hpp"

namespace softhca {
namespace {

/// Which numbers are the adapter's, for hooks that can take no lock. Linux gives out no higher ones
/// unless fs.nr_open is raised. Only the pages that are used take memory.
constinit std::array<bool, 1 << 20> descriptor_marks{};
constinit std::atomic<unsigned> end_of_marks = 0;
constinit std::atomic<pid_t> owner_of_marks = 0;

std::atomic_ref<bool> mark_of(unsigned number) { return std::atomic_ref{descriptor_marks[number]}; }

void mark_descriptor(unsigned number, bool is_ours) {
  if (number >= descriptor_marks.size()) return;
  mark_of(number) = is_ours;
  if (number >= end_of_marks) end_of_marks = number + 1;
}

int duplicate_from(int lowest, int number) {
  return static_cast<int>(raw_call(SYS_fcntl, number, F_DUPFD_CLOEXEC, lowest));
}

/// A program that has closed its standard streams may still print.
int above_standard_streams(int number) {
  const int moved = number > STDERR_FILENO ? -1 : duplicate_from(STDERR_FILENO + 1, number);
  if (moved < 0) return number;
  raw_call(SYS_close, number);
  return moved;
}

class OpenDescriptors {
 public:
  using Entry = Descriptor::Entry;

  static OpenDescriptors& get() {
    // Never destroyed, since our thread outlives the destructors that exit() runs.
    static auto* const instance = new OpenDescriptors;
    return *instance;
  }

  void add(Entry& entry) {
    static constexpr ForkHandlers kHandlers{[] { get().before_fork(); }, [] { get().in_parent(); },
                                            [] { get().in_child(); }};
    take_part_in_fork(ForkPart::kDescriptors, kHandlers);
    const std::scoped_lock lock{mutex_};
    entries_[entry.number] = &entry;
    mark_descriptor(entry.number, true);
  }

  void close(Entry& entry) {
    const OpeningGuard guard;
    const std::scoped_lock lock{mutex_};
    const bool was_open = entries_.erase(entry.number) != 0;
    if (was_open) close_listed(entry);
  }

  void set_move_handler(Entry& entry, Descriptor::MoveHandler handler) {
    const std::scoped_lock lock{mutex_};
    entry.on_move = std::move(handler);
  }

  /// Returns 0 or an errno.
  int move(int from) {
    const std::scoped_lock lock{mutex_};
    if (!entries_.contains(from)) return 0;
    // Far away if possible, since a program that wants one number often wants the next.
    int to = -1;
    for (const int lowest : {1024, 512, STDERR_FILENO + 1}) {
      if (to < 0) to = duplicate_from(lowest, from);
    }
    if (to < 0) return -to;

    auto node = entries_.extract(from);
    node.key() = to;
    Entry& entry = *entries_.insert(std::move(node)).position->second;
    mark_descriptor(to, true);
    mark_descriptor(from, false);
    entry.number = to;
    if (entry.on_move) entry.on_move(from, to);
    return 0;
  }

 private:
  OpenDescriptors() { owner_of_marks = getpid(); }

  static void close_listed(Entry& entry) {
    mark_descriptor(entry.number, false);
#ifdef __SANITIZE_THREAD__
    // Unless the sanitizer sees the close, it takes the number's next use for a race.
    const NoCancel guard;
    ::close(entry.number.exchange(-1));
#else
    raw_call(SYS_close, entry.number.exchange(-1));
#endif
  }

  void before_fork() {
    // The child would keep a descriptor that is not listed yet.
    ClosingGuard::begin();
    mutex_.lock();
    is_waiting_ = !entries_.empty() && raw_call(SYS_pipe2, pipe_.data(), O_CLOEXEC) == 0;
  }

  /// Waits for the child to let go, so that a name which we release next is really free. The
  /// wait is bounded because a debugger may be holding the child.
  void in_parent() {
    constexpr int kLongestWaitMs = 1000;
    if (is_waiting_) {
      const NoCancel guard;
      raw_call(SYS_close, pipe_[1]);
      pollfd hang_up{.fd = pipe_[0], .events = POLLIN};
      while (poll(&hang_up, 1, kLongestWaitMs) < 0 && errno == EINTR) {
      }
      raw_call(SYS_close, pipe_[0]);
    }
    mutex_.unlock();
    ClosingGuard::end();
  }

  void in_child() {
    owner_of_marks = getpid();
    std::erase_if(entries_, [](const auto& listed) {
      if (listed.second->in_child == Descriptor::InChild::kKept) return false;
      close_listed(*listed.second);
      return true;
    });
    if (is_waiting_) {
      for (const int end : pipe_) raw_call(SYS_close, end);
    }
    mutex_.unlock();
    ClosingGuard::end();
  }

  std::mutex mutex_;
  std::map<int, Entry*> entries_;
  std::array<int, 2> pipe_{};
  bool is_waiting_ = false;
};

}  // namespace

Descriptor::Descriptor(int number, InChild in_child) {
  assert(OpeningGuard::is_thread_covered());
  if (number < 0) return;
  entry_.reset(new Entry{above_standard_streams(number), in_child});
  OpenDescriptors::get().add(*entry_);
}

void Descriptor::Close::operator()(Entry* entry) const {
  OpenDescriptors::get().close(*entry);
  delete entry;
}

void Descriptor::on_move(MoveHandler handler) const {
  if (entry_) OpenDescriptors::get().set_move_handler(*entry_, std::move(handler));
}

bool is_adapters_descriptor(int number) {
  return static_cast<unsigned>(number) < end_of_marks && mark_of(number) &&
         owner_of_marks == getpid();
}

int next_adapters_descriptor(unsigned number) {
  if (number >= end_of_marks || owner_of_marks != getpid()) return -1;
  for (; number < end_of_marks; ++number) {
    if (mark_of(number)) return static_cast<int>(number);
  }
  return -1;
}

bool vacate_descriptor(int number) {
  if (const int error = OpenDescriptors::get().move(number)) {
    errno = error;
    return false;
  }
  // Another thread may have read the old number, and not yet have made its system call.
  const NoCancel guard;
  let_other_threads_move_on();
  return true;
}

}  // namespace softhca
