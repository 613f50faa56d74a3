#pragma once

#include <deque>

#include "sim/flow.hpp"

namespace softhca::sim {

/// Samples every queue, and the progress of the first flows, at even intervals from time 0. It
/// cannot know how long a run will be, so when it is full it drops every other sample and halves
/// its pace.
class Recorder {
 public:
  static constexpr std::size_t kPlottedFlows = 32;

  struct Sample {
    Instant time;
    /// For each port of the network.
    std::vector<std::uint32_t> queued_bytes;
    /// For each of the first flows.
    std::vector<std::uint64_t> delivered;
    /// Of some running flows, a different few each time.
    std::vector<Duration> round_trips;
  };

  Recorder(Scheduler& scheduler, const SwitchedNetwork& network, std::deque<Flow>& flows);

  const std::vector<Sample>& samples() const { return samples_; }

 private:
  void take_sample();

  Scheduler& scheduler_;
  const SwitchedNetwork& network_;
  std::deque<Flow>& flows_;
  std::size_t capacity_;
  Duration interval_ = 1us;
  std::size_t next_flow_ = 0;
  std::vector<Sample> samples_;
  Alarm alarm_;
};

}  // namespace softhca::sim
