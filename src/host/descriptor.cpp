#include "host/descriptor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

#include <array>
#include <mutex>
#include <set>

#include "host/no_cancel.hpp"
#include "host/raw_call.hpp"

namespace softhca::host {
namespace {

class OpenDescriptors {
 public:
  static OpenDescriptors& get() {
    // Never destroyed, since our thread outlives the destructors that exit() runs.
    static auto* const instance = new OpenDescriptors;
    return *instance;
  }

  void add(int number) {
    const std::scoped_lock lock{mutex_};
    numbers_.insert(number);
  }

  void close(int number) {
    const std::scoped_lock lock{mutex_};
    if (numbers_.erase(number) != 0) raw_call(SYS_close, number);
  }

 private:
  OpenDescriptors() {
    pthread_atfork([] { get().before_fork(); }, [] { get().in_parent(); },
                   [] { get().in_child(); });
  }

  void before_fork() {
    mutex_.lock();
    is_waiting_ = !numbers_.empty() && raw_call(SYS_pipe2, pipe_.data(), O_CLOEXEC) == 0;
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
  }

  void in_child() {
    for (const int number : std::exchange(numbers_, {})) raw_call(SYS_close, number);
    if (is_waiting_) {
      for (const int end : pipe_) raw_call(SYS_close, end);
    }
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> numbers_;
  std::array<int, 2> pipe_{};
  bool is_waiting_ = false;
};

}  // namespace

Descriptor::Descriptor(int number) : number_{number} {
  if (number >= 0) OpenDescriptors::get().add(number);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) OpenDescriptors::get().close(number_);
}

}  // namespace softhca::host
