#pragma once

#include "sim/scenario.hpp"

namespace softhca::sim {

/// One flow, with nothing left to chance.
struct FlowPlan {
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
  /// Absent for a flow that goes on until it is stopped.
  std::optional<std::uint64_t> size;
  Instant start;
  Instant stop = kNever;
  std::optional<Algorithm> algorithm;
  std::uint32_t flow_label = 0;
};

/// The flows of a scenario, in the order of their groups. Every algorithm meets the same ones.
std::vector<FlowPlan> plan_flows(const Scenario& scenario);

/// Refuses a scenario that would take hours or exhaust memory, or whose parts do not fit together.
Parsed<void> check_feasible(const Scenario& scenario);

}  // namespace softhca::sim
