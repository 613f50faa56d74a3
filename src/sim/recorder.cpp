#include "sim/recorder.hpp"

namespace softhca::sim {
namespace {

constexpr std::size_t kMostQueueReadings = 8 << 20;
constexpr std::size_t kMostSamples = 16384;
constexpr std::size_t kFewestSamples = 256;
constexpr std::size_t kFlowsAskedForRoundTrip = 16;

}  // namespace

Recorder::Recorder(Scheduler& scheduler, const SwitchedNetwork& network, std::deque<Flow>& flows)
    : scheduler_{scheduler},
      network_{network},
      flows_{flows},
      capacity_{std::bit_floor(
          std::clamp(kMostQueueReadings / network.ports().size(), kFewestSamples, kMostSamples))},
      alarm_{scheduler, [this] { take_sample(); }} {
  alarm_.ring_by(scheduler.now());
}

void Recorder::take_sample() {
  if (samples_.size() == capacity_) {
    for (std::size_t i = 1; i < capacity_ / 2; ++i) samples_[i] = std::move(samples_[2 * i]);
    samples_.resize(capacity_ / 2);
    interval_ *= 2;
  }
  Sample& sample = samples_.emplace_back(scheduler_.now());
  sample.queued_bytes.reserve(network_.ports().size());
  for (const SwitchedNetwork::Port& port : network_.ports()) {
    sample.queued_bytes.push_back(
        std::min<std::uint64_t>(port.transmitter->queued_bytes(), UINT32_MAX));
  }
  for (std::size_t i = 0; i < std::min(flows_.size(), kPlottedFlows); ++i) {
    sample.delivered.push_back(flows_[i].delivered());
  }
  for (std::size_t i = 0; i < std::min(flows_.size(), kFlowsAskedForRoundTrip); ++i) {
    const Duration time = flows_[next_flow_++ % flows_.size()].round_trip();
    if (time != 0ns) sample.round_trips.push_back(time);
  }
  alarm_.ring_by(scheduler_.now() + interval_);
}

}  // namespace softhca::sim
