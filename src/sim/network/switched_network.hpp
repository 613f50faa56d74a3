#pragma once

#include <deque>

#include "sim/network/host.hpp"
#include "sim/network/switch.hpp"

namespace softhca::sim {

/// The hosts, switches and cables of a scenario.
class SwitchedNetwork {
 public:
  /// An output of a switch.
  struct Port {
    const Transmitter* transmitter;
    /// "edge 3 to host 25".
    std::string name;
  };

  SwitchedNetwork(Scheduler& scheduler, Random& random, const Scenario& scenario);
  ~SwitchedNetwork();

  Host& host(std::uint32_t index);
  /// The key of a host's memory, which reads as zeroes and discards what is written.
  Key memory_of(std::uint32_t index) const;
  const std::vector<Port>& ports() const { return ports_; }
  /// What the switches and the fault rules have done.
  SwitchTally tally() const;
  /// How often each fault rule has fired.
  std::vector<std::uint64_t> firings() const;
  /// The sums over all hosts.
  transport::Counters counters();

 private:
  class Station;

  Switch& add_switch(std::string name, HostRange below);
  void attach_hosts(Switch& edge, HostRange hosts);
  void join(Switch& lower, Switch& upper, const Cable& cable, bool are_equals = false);
  void build_dumbbell();
  void build_fat_tree();

  const Scenario& scenario_;
  Cable cable_;
  Switch::Context context_;
  transport::KeyTable keys_;
  std::vector<std::unique_ptr<Station>> stations_;
  std::deque<Switch> switches_;
  std::vector<Port> ports_;
};

}  // namespace softhca::sim
