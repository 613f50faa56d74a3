#pragma once

#include <optional>
#include <thread>

#include "cli/cluster/network.hpp"
#include "cli/report_file.hpp"
#include "cli/switch/switch_loop.hpp"

namespace softhca::cli {

struct SwitchJob {
  sim::RailSettings settings;
  std::uint16_t roce_port = 0;
  std::optional<ReportFile> report;
  /// These two are for the report.
  std::string title;
  Algorithm algorithm{};
};

/// Lowers the priority of this process and of all that it starts. The switch does the work of every
/// host's packets, and would otherwise get no more time than each program that polls.
void give_precedence_to_switch();

/// The switches of `softhca cluster --rate`, on a thread of the cluster's first process.
class RailSwitch {
 public:
  /// Frames are kept from now on. `job` must outlive this. Throws a Failure.
  RailSwitch(const SwitchJob& job, const Network& network);
  RailSwitch(const RailSwitch&) = delete;
  RailSwitch& operator=(const RailSwitch&) = delete;
  ~RailSwitch() { stop(); }

  /// Call once the process has no more need to fork or to change its namespaces.
  void start();
  /// Stops, says if the machine has not kept up, and writes the report.
  void finish();

 private:
  void stop();

  const SwitchJob& job_;
  SwitchLoop loop_;
  LoadMeter meter_;
  Descriptor stop_;
  std::thread thread_;
  std::thread meter_thread_;
};

}  // namespace softhca::cli
