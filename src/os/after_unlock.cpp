#include "os/after_unlock.hpp"

#include <memory>
#include <utility>

#include "os/no_cancel.hpp"

namespace softhca {

void AfterUnlock::run(Work work) {
  if (!is_shard_locked()) return work();
  if (state.waiting == nullptr) state.waiting = new std::vector<Work>;
  thread_flags::word |= thread_flags::kHasWork;
  state.waiting->push_back(std::move(work));
}

void AfterUnlock::run_waiting() {
  if (state.is_running || state.waiting == nullptr || is_shard_locked()) return;
  const NoCancel guard;
  struct Running {
    Running() { state.is_running = true; }
    ~Running() { state.is_running = false; }
  } const running;
  while (state.waiting != nullptr) {
    thread_flags::word &= ~thread_flags::kHasWork;
    const std::unique_ptr<std::vector<Work>> taken{std::exchange(state.waiting, nullptr)};
    for (const Work& work : *taken) work();
  }
}

}  // namespace softhca
