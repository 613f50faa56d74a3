#pragma once

#include <cstdint>

#include "core/base/time.hpp"

namespace softhca::congestion {

/// The settings of every algorithm. docs/congestion.md explains each and says where its value
/// comes from. Sizes are in bytes and rates in bits per second.
///
/// The defaults suit processes on an ordinary network, whose timers are coarse and whose delays
/// include waiting for a processor.
struct Parameters {
  /// For hardware with microsecond timers on a data centre's network, as in the papers.
  static Parameters for_hardware(double line_rate);

  std::uint64_t initial_window = 128 << 10;
  std::uint64_t max_window = 4 << 20;
  /// A paced sender that wakes late may catch up on this much time.
  Duration pacing_slack = 500us;
  /// A receiver sends one congestion notification packet (CNP) in this time at most.
  Duration cnp_interval = 500us;

  bool selective_repair = true;
  /// The least silence after which a connection that has lost packets before is probed.
  Duration probe_delay = 400us;

  /// Whether DCQCN and DIP also keep a window that reacts to loss.
  bool loss_window = true;
  /// Below both of these, loss is put down to noise and not to congestion.
  Duration tolerated_delay = 300us;
  double tolerated_loss = 0.015;

  double dcqcn_line_rate = 100e9;
  double dcqcn_min_rate = 10e6;
  double dcqcn_gain = 1.0 / 256;
  Duration dcqcn_alpha_period = 550us;
  Duration dcqcn_increase_period = 550us;
  std::uint64_t dcqcn_increase_bytes = 1'000'000;
  double dcqcn_fast_recovery_steps = 5;
  double dcqcn_additive_increase = 5e6;
  double dcqcn_hyper_increase = 50e6;

  double ldcp_alpha = 1;
  double ldcp_beta = 0.5;
  double ldcp_gamma = 0.125;
  double ldcp_eta = 0.5;

  Duration swift_target = 3ms;
  Duration swift_scaling_range = 4ms;
  double swift_scaling_min_window = 0.1;
  double swift_scaling_max_window = 100;
  double swift_min_window = 0.001;
  double swift_increase = 1;
  double swift_beta = 0.8;
  double swift_max_decrease = 0.5;
};

}  // namespace softhca::congestion
