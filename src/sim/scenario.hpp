// What to simulate. docs/simulator.md describes each field, under the name that it has in a file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/algorithm.hpp"
#include "core/faults/fault_rule.hpp"
#include "core/lossy/congestion/parameters.hpp"
#include "sim/size_distribution.hpp"

namespace softhca::sim {

struct Topology {
  enum class Shape {
    kStar,      ///< One switch.
    kDumbbell,  ///< Two switches, each with half of the hosts.
    kFatTree,   ///< Three tiers of switches with k ports each, for k^3/4 hosts.
  };
  Shape shape = Shape::kStar;
  std::uint32_t hosts = 2;
  /// Of every cable, in bits per second.
  double rate = 40e9;
  Duration delay = 1us;
  /// Of the cable between the halves of a dumbbell.
  double middle_rate = 40e9;
  Duration middle_delay = 1us;
};

/// The k of a fat tree with this many hosts, if there is one.
inline std::optional<std::uint32_t> fat_tree_radix(std::uint32_t hosts) {
  for (std::uint64_t k = 2; k * k * k / 4 <= hosts; k += 2) {
    if (k * k * k / 4 == hosts) return k;
  }
  return std::nullopt;
}

struct SwitchSettings {
  /// Bytes for each port: of those that wait to leave by it, or with PFC those that came in by it.
  std::uint64_t buffer = 375'000;
  /// Priority flow control: pause the sender, so that nothing is dropped.
  bool pfc = true;
  bool ecn = true;
  /// The chance of a mark rises from 0 to `ecn_probability` between these queue lengths, and is 1
  /// beyond.
  std::uint64_t ecn_min = 5'000;
  std::uint64_t ecn_max = 200'000;
  double ecn_probability = 0.01;
};

/// Consecutive hosts, both ends included.
struct HostRange {
  std::uint32_t first = 0;
  std::uint32_t last = 0;

  std::uint32_t size() const { return last - first + 1; }
};

struct FlowGroup {
  HostRange from;
  HostRange to;
  std::uint32_t count = 1;
  /// Whether each flow draws its ends at random. If not, flows take the hosts in turn.
  bool is_random = false;
  /// Absent for flows that go on until they are stopped.
  std::optional<SizeDistribution> size;
  Duration start{};
  /// Between the starts of consecutive flows: exactly, or on average if `is_poisson`.
  Duration stagger{};
  bool is_poisson = false;
  /// How long after its start each flow is stopped.
  std::optional<Duration> lifetime;
  /// Absent: that of the run.
  std::optional<Algorithm> algorithm;
};

struct Scenario {
  std::string name;
  std::uint64_t seed = 1;
  /// A run ends sooner if all its flows do.
  Duration duration = 100ms;
  Duration warmup{};
  /// There is one run for each.
  std::vector<Algorithm> algorithms{Algorithm::kDcqcn};
  std::uint32_t mtu = 1024;
  Topology topology;
  SwitchSettings switches;
  congestion::Parameters congestion;
  std::vector<FlowGroup> flows;
  std::vector<adapter::FaultRule> faults;
};

}  // namespace softhca::sim
