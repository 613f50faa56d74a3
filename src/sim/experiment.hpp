#pragma once

#include <functional>

#include "sim/outcome.hpp"

namespace softhca::sim {

/// Hears, many times a second, roughly how much of a run is done: from 0 to 1.
using ProgressHandler = std::function<void(double)>;

/// Runs a scenario that has passed check_feasible().
Outcome run_experiment(const Scenario& scenario, Algorithm algorithm,
                       const ProgressHandler& on_progress = {});

}  // namespace softhca::sim
