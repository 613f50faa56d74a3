// One measurement of how a device scales. It prints the seconds that the job took, and the bytes
// by which this process grew.
//
// Usage: scale JOB SIZE
#include <sys/mman.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <latch>
#include <map>
#include <string>
#include <thread>

#include "endpoint.hpp"

namespace bench {
namespace {

constexpr long kMessages = 1'000'000;

using Connections = std::vector<Endpoint::Connection>;

struct Cost {
  double seconds = 0;
  long bytes = 0;
};

long resident_bytes() {
  long mapped = 0;
  long resident = 0;
  std::ifstream{"/proc/self/statm"} >> mapped >> resident;
  return resident * getpagesize();
}

template <typename Action>
Cost cost_of(Action action) {
  const long before = resident_bytes();
  const double seconds = seconds_for(action);
  return {seconds, resident_bytes() - before};
}

Connections connect(const Endpoint& endpoint, const Line& line, long count) {
  Connections connections(count);
  for (auto& connection : connections) connection = endpoint.connect(line);
  line.meet();
  return connections;
}

/// A process that takes `count` connections, and leaves the rest to its device.
Line fork_target(long count) {
  return Line::fork([count](const Line& parent) {
    const Endpoint endpoint;
    connect(endpoint, parent, count);
    parent.meet();
  });
}

/// Writes on each connection in turn, with at most `window` writes under way.
void stream(const Endpoint& endpoint, const Connections& connections, long messages, long window) {
  long under_way = 0;
  for (long sent = 0; sent < messages; ++sent, ++under_way) {
    while (under_way == window) under_way -= endpoint.poll();
    endpoint.write(connections[sent % connections.size()]);
  }
  endpoint.await(under_way);
}

/// A million writes to another process, spread over `count` queue pairs.
Cost active_qps(long count) {
  const Line target = fork_target(count);
  const Endpoint endpoint;
  const Connections connections = connect(endpoint, target, count);
  const long window = std::min(80L, count * Endpoint::kDepth / 2);
  stream(endpoint, connections, count * Endpoint::kDepth, window);
  const Cost cost = cost_of([&] { stream(endpoint, connections, kMessages, window); });
  target.finish();
  return cost;
}

/// Makes and connects queue pairs, and uses every slot of their queues once.
Cost make_qps(const Endpoint& endpoint, long count) {
  stream(endpoint, {endpoint.connect_to_itself()}, 4096, 1);
  return cost_of([&] {
    for (long i = 0; i < count; ++i) {
      const Endpoint::Connection connection = endpoint.connect_to_itself();
      for (std::uint32_t slot = 0; slot < Endpoint::kDepth; ++slot) {
        endpoint.post_receive(connection);
        endpoint.write(connection);
      }
      endpoint.await(Endpoint::kDepth);
    }
  });
}

Cost qps(long count) { return make_qps(Endpoint{}, count); }

/// The seconds are those of the processor, in a second during which the queue pairs are idle.
Cost idle_qps(long count) {
  using namespace std::chrono_literals;
  const Endpoint endpoint;
  const long bytes = make_qps(endpoint, count).bytes;
  std::this_thread::sleep_for(300ms);  // The last timers run out.
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(1s);
  return {static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC, bytes};
}

/// Registers and deregisters `size` bytes, a thousand times.
Cost region_bytes(long size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  const Endpoint endpoint;
  return cost_of([&] {
    for (int i = 0; i < 1000; ++i) ibv_dereg_mr(endpoint.register_memory(memory, size));
  });
}

Cost regions(long count) {
  const Endpoint endpoint;
  std::vector<char> memory(count * 64);
  return cost_of([&] {
    for (long i = 0; i < count; ++i) endpoint.register_memory(&memory[i * 64], 64);
  });
}

/// Allocates and frees a block of `size` bytes. The seconds are for a thousand times.
Cost allocations(long size) {
  const long count = 2'000'000'000 / std::clamp(size, 200L, 100'000L);
  const double seconds = seconds_for([&] {
    for (long i = 0; i < count; ++i) {
      void* volatile block = std::malloc(size);
      std::free(block);
    }
  });
  return {seconds * 1000 / static_cast<double>(count)};
}

/// The same in a process that has regions on its heap.
Cost allocations_beside_regions(long size) {
  constexpr long kRegions = 1000;
  const Endpoint endpoint;
  std::vector<char> memory(kRegions * 64);
  for (long i = 0; i < kRegions; ++i) endpoint.register_memory(&memory[i * 64], 64);
  return allocations(size);
}

/// The same without a device. It has a second thread too, since malloc() takes no locks before
/// then.
Cost allocations_alone(long size) {
  std::jthread{[] {}}.join();
  return allocations(size);
}

/// Fills a completion queue of `count` entries, and empties it.
Cost cq_entries(long count) {
  constexpr long kDepth = 1000;
  const Endpoint first_to_open;
  return cost_of([&] {
    const Endpoint endpoint{static_cast<int>(count)};
    for (long posted = 0; posted < count; posted += kDepth) {
      const Endpoint::Connection connection = endpoint.connect_to_itself(kDepth);
      for (long i = posted; i < std::min(posted + kDepth, count); ++i) endpoint.write(connection);
    }
    endpoint.await(count);
  });
}

/// Connects to `count` processes, and writes to each a hundred times.
Cost peers(long count) {
  std::vector<Line> targets;
  targets.reserve(count);
  for (long i = 0; i < count; ++i) {
    targets.push_back(Line::fork([](const Line& parent) {
      const Endpoint endpoint;
      parent.meet();
      connect(endpoint, parent, 1);
      parent.meet();
    }));
  }
  const Endpoint endpoint;
  for (const Line& target : targets) target.meet();
  const Cost cost = cost_of([&] {
    for (const Line& target : targets) {
      stream(endpoint, connect(endpoint, target, 1), 100, Endpoint::kDepth);
    }
  });
  for (const Line& target : targets) target.finish();
  return cost;
}

/// Each of `count` threads writes a million times, on a queue pair and completion queue of its own
/// in one protection domain. The seconds are those of the slowest.
Cost threads(long count) {
  const Endpoint shared;
  std::latch start{count};
  std::vector<double> seconds(count);
  std::vector<std::jthread> workers;
  workers.reserve(count);
  for (long i = 0; i < count; ++i) {
    workers.emplace_back([&, i] {
      const Endpoint endpoint{shared, 1024};
      const Connections connections{endpoint.connect_to_itself()};
      start.arrive_and_wait();
      seconds[i] = seconds_for([&] { stream(endpoint, connections, kMessages, Endpoint::kDepth); });
    });
  }
  workers.clear();
  return {std::ranges::max(seconds)};
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  const std::map<std::string, Cost (*)(long)> jobs{{"active-qps", active_qps},
                                                   {"allocations", allocations_beside_regions},
                                                   {"allocations-alone", allocations_alone},
                                                   {"cq-entries", cq_entries},
                                                   {"idle-qps", idle_qps},
                                                   {"peers", peers},
                                                   {"qps", qps},
                                                   {"region-bytes", region_bytes},
                                                   {"regions", regions},
                                                   {"threads", threads}};
  const long size = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (size <= 0 || !jobs.contains(argv[1])) {
    std::fputs("Usage: scale JOB SIZE\nJobs:", stderr);
    for (const auto& [name, job] : jobs) std::fprintf(stderr, " %s", name.c_str());
    std::fputs("\n", stderr);
    return 2;
  }
  const Cost cost = jobs.at(argv[1])(size);
  std::printf("%.9f %ld\n", cost.seconds, cost.bytes);
}
