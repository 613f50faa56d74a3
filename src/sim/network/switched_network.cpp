#include "sim/network/switched_network.hpp"

#include <fmt/format.h>

namespace softhca::sim {

/// A host and its port. The port queues no data: the transport's queue pairs take turns at it, a
/// packet at a time, as on an adapter.
class SwitchedNetwork::Station final : private Sink, private Transmitter::Owner {
 public:
  Station(SwitchedNetwork& network, std::uint32_t index)
      : host{network.context_.scheduler,
             network.keys_,
             index,
             {.port_mtu = network.scenario_.mtu,
              .carries_data = false,
              .congestion = network.scenario_.congestion,
              .faults = network.scenario_.faults,
              .fault_seed = network.scenario_.faults.empty() ? 0 : network.context_.random.bits()}},
        port{network.context_.scheduler, network.cable_, *this},
        memory{host.register_memory(0, wire::kMaxMessageSize)} {
    host.plug_into(*this);
  }

  Host host;
  Transmitter port;
  Key memory;

 private:
  void accept(FramePtr frame) override { port.send(std::move(frame)); }
  bool has_room_for(wire::Opcode opcode) override { return is_control(opcode) || port.is_idle(); }
  void on_idle() override { host.poke(); }
};

SwitchedNetwork::SwitchedNetwork(Scheduler& scheduler, Random& random, const Scenario& scenario)
    : scenario_{scenario},
      cable_{scenario.topology.rate, scenario.topology.delay},
      context_{scheduler, random, scenario.switches, scenario.mtu},
      keys_{scenario.seed} {
  for (std::uint32_t index = 0; index < scenario.topology.hosts; ++index) {
    stations_.push_back(std::make_unique<Station>(*this, index));
  }
  const HostRange all{0, scenario.topology.hosts - 1};
  switch (scenario.topology.shape) {
    case Topology::Shape::kStar: attach_hosts(add_switch("switch", all), all); break;
    case Topology::Shape::kDumbbell: build_dumbbell(); break;
    case Topology::Shape::kFatTree: build_fat_tree(); break;
  }
}

SwitchedNetwork::~SwitchedNetwork() = default;

Host& SwitchedNetwork::host(std::uint32_t index) { return stations_[index]->host; }

Key SwitchedNetwork::memory_of(std::uint32_t index) const { return stations_[index]->memory; }

SwitchTally SwitchedNetwork::tally() const {
  SwitchTally sum = context_.tally;
  for (const auto& station : stations_) {
    sum.dropped += station->host.dropped();
    sum.marked += station->host.marked();
  }
  return sum;
}

std::vector<std::uint64_t> SwitchedNetwork::firings() const {
  std::vector<std::uint64_t> counts(scenario_.faults.size());
  for (const auto& station : stations_) {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      counts[i] += station->host.faults().entries()[i].fired;
    }
  }
  return counts;
}

transport::Counters SwitchedNetwork::counters() {
  transport::Counters sum;
  for (const auto& station : stations_) sum += station->host.shard().counters();
  return sum;
}

Switch& SwitchedNetwork::add_switch(std::string name, HostRange below) {
  return switches_.emplace_back(context_, std::move(name), below);
}

void SwitchedNetwork::attach_hosts(Switch& edge, HostRange hosts) {
  for (std::uint32_t index = hosts.first; index <= hosts.last; ++index) {
    Station& station = *stations_[index];
    Transmitter& down = edge.add_lower_port(cable_);
    down.connect(station.host);
    edge.listen_to(station.port);
    ports_.push_back({&down, fmt::format("{} to host {}", edge.name(), index)});
  }
}

void SwitchedNetwork::join(Switch& lower, Switch& upper, const Cable& cable, bool are_equals) {
  Transmitter& up = lower.add_upper_port(cable);
  Transmitter& down = are_equals ? upper.add_upper_port(cable) : upper.add_lower_port(cable);
  upper.listen_to(up);
  lower.listen_to(down);
  ports_.push_back({&up, fmt::format("{} to {}", lower.name(), upper.name())});
  ports_.push_back({&down, fmt::format("{} to {}", upper.name(), lower.name())});
}

void SwitchedNetwork::build_dumbbell() {
  const Topology& topology = scenario_.topology;
  const HostRange left_hosts{0, topology.hosts / 2 - 1};
  const HostRange right_hosts{topology.hosts / 2, topology.hosts - 1};
  Switch& left = add_switch("left switch", left_hosts);
  Switch& right = add_switch("right switch", right_hosts);
  join(left, right, {topology.middle_rate, topology.middle_delay}, true);
  attach_hosts(left, left_hosts);
  attach_hosts(right, right_hosts);
}

void SwitchedNetwork::build_fat_tree() {
  const std::uint32_t hosts = scenario_.topology.hosts;
  const std::uint32_t half = *fat_tree_radix(hosts) / 2;
  const std::uint32_t pod_size = half * half;

  std::vector<Switch*> cores(pod_size);
  for (std::uint32_t i = 0; i < pod_size; ++i) {
    cores[i] = &add_switch(fmt::format("core {}", i), {0, hosts - 1});
  }
  for (std::uint32_t pod = 0; pod < hosts / pod_size; ++pod) {
    const std::uint32_t first = pod * pod_size;
    std::vector<Switch*> aggregators(half);
    for (std::uint32_t i = 0; i < half; ++i) {
      aggregators[i] =
          &add_switch(fmt::format("aggregation {}", pod * half + i), {first, first + pod_size - 1});
      for (std::uint32_t j = 0; j < half; ++j) join(*aggregators[i], *cores[i * half + j], cable_);
    }
    for (std::uint32_t i = 0; i < half; ++i) {
      const HostRange rack{first + i * half, first + (i + 1) * half - 1};
      Switch& edge = add_switch(fmt::format("edge {}", pod * half + i), rack);
      attach_hosts(edge, rack);
      for (Switch* aggregator : aggregators) join(edge, *aggregator, cable_);
    }
  }
}

}  // namespace softhca::sim
