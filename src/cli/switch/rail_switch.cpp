#include "cli/switch/rail_switch.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>

#include "cli/cluster/namespaces.hpp"
#include "sim/report/rail_report.hpp"

namespace softhca::cli {
namespace {

SwitchLoop make_switch_loop(const SwitchJob& job, const Network& network) {
  std::vector<SwitchedRail> rails;
  std::uint32_t largest_mtu = 0;
  for (const Segment& segment : network.segments()) {
    if (!segment.rail) continue;
    SwitchedRail rail{
        .config = {.name = segment.name, .mtu = segment.largest_mtu(), .roce_port = job.roce_port}};
    for (const SegmentPort& port : segment.ports) {
      rail.config.hosts.push_back(port.owner());
      rail.interfaces.push_back(port.switch_index);
    }
    largest_mtu = std::max(largest_mtu, rail.config.mtu);
    rails.push_back(std::move(rail));
  }
  const Descriptor own = open_own_namespace("net");
  enter_namespace(network.rails_namespace());
  FrameSocket socket{largest_mtu};
  enter_namespace(own);
  return {std::move(socket), job.settings, rails};
}

}  // namespace

void give_precedence_to_switch() {
  constexpr int kNicer = 10;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNicer);
}

RailSwitch::RailSwitch(const SwitchJob& job, const Network& network)
    : job_{job}, loop_{make_switch_loop(job, network)}, stop_{eventfd(0, EFD_CLOEXEC)} {
  if (!stop_) throw system_call_error("make an event descriptor");
}

void RailSwitch::start() {
  thread_ = std::thread{[this] { loop_.run(stop_.get(), meter_); }};
  pthread_setname_np(thread_.native_handle(), "softhca-switch");
  meter_thread_ = std::thread{[this] { meter_.run(stop_.get()); }};
  pthread_setname_np(meter_thread_.native_handle(), "softhca-load");
}

void RailSwitch::stop() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
  if (meter_thread_.joinable()) meter_thread_.join();
}

void RailSwitch::finish() {
  stop();
  const std::optional<std::string> complaint = loop_.complaint();
  if (complaint) fmt::print(stderr, "softhca: {}\n", *complaint);
  if (!job_.report) return;
  job_.report->write(sim::to_html(
      sim::RailReport{job_.title, job_.settings, job_.algorithm, complaint, loop_.outcomes()}));
}

}  // namespace softhca::cli
