// Prints the nanoseconds that a cache line takes to cross between two cores.
//
// Usage: core_distance CORE CORE
#include <sched.h>

#include <atomic>
#include <thread>

#include "endpoint.hpp"

namespace {

constexpr int kTurns = 5000;
alignas(128) std::atomic<int> question = 0;
alignas(128) std::atomic<int> answer = 0;

void move_to(const char* core) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(std::atoi(core), &set);
  bench::check(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

void await(const std::atomic<int>& word, int turn) {
  while (word.load(std::memory_order_acquire) != turn) {
  }
}

void ask(int turn) {
  question.store(turn, std::memory_order_release);
  await(answer, turn);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("Usage: core_distance CORE CORE\n", stderr);
    return 2;
  }
  const std::jthread other{[&] {
    move_to(argv[2]);
    for (int turn = 1; turn <= kTurns + 1; ++turn) {
      await(question, turn);
      answer.store(turn, std::memory_order_release);
    }
  }};
  move_to(argv[1]);
  ask(1);
  const double seconds = bench::seconds_for([] {
    for (int turn = 2; turn <= kTurns + 1; ++turn) ask(turn);
  });
  std::printf("%.0f\n", seconds * 1e9 / (2 * kTurns));
}
