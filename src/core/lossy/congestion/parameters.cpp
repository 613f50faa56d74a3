#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

Parameters Parameters::for_hardware(double line_rate) {
  // The DCQCN paper's steps are for 40 Gb/s.
  const double speed = line_rate / 40e9;
  constexpr double kRoundTrip = 12e-6;
  return {.initial_window = static_cast<std::uint64_t>(line_rate / 8 * kRoundTrip),
          .pacing_slack = 1us,
          .cnp_interval = 50us,
          .probe_delay = 100us,
          .tolerated_delay = 10us,
          .dcqcn_line_rate = line_rate,
          .dcqcn_min_rate = 100e6 * speed,
          .dcqcn_alpha_period = 55us,
          .dcqcn_increase_period = 55us,
          .dcqcn_increase_bytes = 10'000'000,
          .dcqcn_additive_increase = 40e6 * speed,
          .dcqcn_hyper_increase = 200e6 * speed,
          .swift_target = 25us,
          .swift_scaling_range = 100us};
}

}  // namespace softhca::congestion
