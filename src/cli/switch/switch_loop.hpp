#pragma once

#include <deque>
#include <unordered_map>

#include "cli/switch/frame_socket.hpp"
#include "cli/switch/load_meter.hpp"
#include "sim/rail/pace_check.hpp"
#include "sim/rail/rail.hpp"

namespace softhca::cli {

struct SwitchedRail {
  /// The loop fills in the size of the prefix.
  sim::Rail::Config config;
  /// For each host, the index of the interface at the switch's end of its cable.
  std::vector<unsigned> interfaces;
};

/// Keeps the simulated time of a cluster's rails level with the clock, between real interfaces.
class SwitchLoop {
 public:
  SwitchLoop(FrameSocket socket, const sim::RailSettings& settings,
             const std::vector<SwitchedRail>& rails);
  SwitchLoop(const SwitchLoop&) = delete;
  SwitchLoop& operator=(const SwitchLoop&) = delete;

  /// Returns once the descriptor `stop` is readable.
  void run(int stop, LoadMeter& meter);

  std::optional<std::string> complaint() const { return pace_.complaint(); }
  std::vector<sim::RailOutcome> outcomes() const;

 private:
  struct Port {
    sim::Rail* rail;
    std::uint32_t number;
  };

  /// Returns whether it has caught up with the clock.
  bool make_pass();
  /// Returns false if it is time to stop.
  bool wait(Instant last_pass, bool has_caught_up, int stop) const;
  void end_period(LoadMeter& meter);

  FrameSocket socket_;
  sim::Scheduler scheduler_;
  std::deque<sim::Rail> rails_;
  std::unordered_map<unsigned, Port> port_at_interface_;
  std::vector<FrameSocket::Outgoing> outgoing_;
  /// When each of those should have arrived.
  std::vector<Instant> due_;

  sim::PaceCheck pace_;
  Instant period_start_;
  Duration processor_time_{};
  std::uint64_t passes_ = 0;
};

}  // namespace softhca::cli
