#include "cli/switch/load_meter.hpp"

#include <poll.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include "cli/launch/process_tree.hpp"
#include "os/clock.hpp"

namespace softhca::cli {
namespace {

/// In nanoseconds, since the thread began.
struct ThreadTimes {
  double running = 0;
  double waiting = 0;
};

struct SchedulerSample {
  Instant time;
  std::map<pid_t, ThreadTimes> threads;
};

SchedulerSample sample_scheduler() {
  SchedulerSample sample{.time = now()};
  for (const pid_t process : all_processes()) {
    for (const pid_t thread : threads_of(process)) {
      std::istringstream fields{proc_text(process, fmt::format("task/{}/schedstat", thread))};
      if (ThreadTimes times; fields >> times.running >> times.waiting)
        sample.threads[thread] = times;
    }
  }
  return sample;
}

sim::ThreadLoad load_between(const SchedulerSample& earlier, const SchedulerSample& later) {
  sim::ThreadLoad load;
  const auto length = static_cast<double>((later.time - earlier.time) / 1ns);
  for (const auto& [thread, times] : later.threads) {
    const auto known = earlier.threads.find(thread);
    if (known == earlier.threads.end()) continue;
    load.running += (times.running - known->second.running) / length;
    load.waiting += (times.waiting - known->second.waiting) / length;
  }
  return load;
}

}  // namespace

void LoadMeter::run(int stop) {
  constexpr Duration kShortestRest = 250ms;
  constexpr Duration kLongestRest = 2s;
  constexpr int kRestForWork = 30;
  SchedulerSample earlier{.time = now()};
  Duration rest = kShortestRest;
  for (pollfd stopped{stop, POLLIN, 0}; poll(&stopped, 1, static_cast<int>(rest / 1ms)) <= 0;) {
    SchedulerSample later = is_wanted() ? sample_scheduler() : SchedulerSample{.time = now()};
    // A large cluster has thousands of threads, whose processors this must not take.
    rest = std::clamp<Duration>(kRestForWork * (now() - later.time), kShortestRest, kLongestRest);
    const sim::ThreadLoad load = load_between(earlier, later);
    earlier = std::move(later);
    const std::scoped_lock lock{mutex_};
    load_ = load;
  }
}

sim::ThreadLoad LoadMeter::ask() {
  const std::scoped_lock lock{mutex_};
  wanted_until_ = now() + 1s;
  return load_;
}

bool LoadMeter::is_wanted() {
  const std::scoped_lock lock{mutex_};
  return now() < wanted_until_;
}

}  // namespace softhca::cli
