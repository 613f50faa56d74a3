#include <dlfcn.h>
#include <sys/resource.h>

#include <fstream>

#include <fmt/format.h>

#include "cli/failure.hpp"
#include "cli/inspect/checkup.hpp"
#include "cli/inspect/processes.hpp"
#include "cli/launch/preload.hpp"
#include "core/base/quantities.hpp"
#include "os/socket_tables.hpp"
#include "runtime/links/udp/port_holder.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::cli {
namespace {

using Level = Diagnosis::Level;

Diagnosis check_installation() {
  try {
    return {Level::kOk, "library", preload_list("", false)};
  } catch (const Failure& failure) {
    return {Level::kProblem, "library", failure.what(), "Install softhca again."};
  }
}

Diagnosis check_verbs_library() {
  if (dlopen("libibverbs.so.1", RTLD_LAZY) != nullptr) {
    return {Level::kOk, "libibverbs", "it is installed"};
  }
  return {Level::kWarning, "libibverbs", "libibverbs.so.1 was not found",
          "Most programs need it to start. On Debian: apt-get install libibverbs1 librdmacm1"};
}

Diagnosis check_address(const runtime::Port& port) {
  const runtime::GidEntry entry = *port.entry(1);
  const std::string detail =
      fmt::format("{}; GID 1 is {}", port.interface(), entry.gid.to_string());
  if (port.entry(runtime::Port::kGidTableSize - 1)) {
    return {Level::kWarning, "interface",
            fmt::format("{}; the port is at its limit of {} addresses, and any others count as "
                        "another host's",
                        detail, runtime::Port::kGidTableSize),
            "Choose the interface with --netdev, or use a network namespace."};
  }
  if (entry.is_assigned) return {Level::kOk, "interface", detail};
  return {Level::kWarning, "interface", detail + ", which no interface that is up has",
          "Processes of this host can still talk. For UDP: ip link set lo up"};
}

Diagnosis check_mtu(const Settings& settings, const runtime::Port& port) {
  Settings automatic = settings;
  automatic.mtu.reset();
  const std::uint32_t fitting = runtime::Port{automatic}.mtu();
  const std::string detail =
      fmt::format("{}, on an interface with MTU {}", port.mtu(), port.interface_mtu());
  if (port.mtu() <= fitting || settings.link == LinkMode::kLocal)
    return {Level::kOk, "mtu", detail};
  return {Level::kProblem, "mtu", detail + "; full packets cannot leave this host",
          fmt::format("Use --mtu {}, or raise the interface's MTU.", fitting)};
}

Diagnosis check_udp_port(const Settings& settings) {
  if (settings.link == LinkMode::kLocal) return {Level::kOk, "port", "--link local needs none"};
  const std::string subject = fmt::format("UDP port {}", settings.port);
  // A trial bind could make a program that is just starting fail.
  if (sockets_at_port("udp", settings.port).empty()) {
    return {Level::kOk, "port", subject + " is free"};
  }
  const bool is_ours = std::ranges::any_of(sockets_of_this_user(), [&](const FabricSocket& socket) {
    return socket.fabric == settings.fabric && socket.is_udp_member(settings.port);
  });
  if (is_ours) return {Level::kOk, "port", subject + " is shared with your other processes"};
  return {Level::kProblem, "port",
          fmt::format("{} is in use by {}", subject, runtime::describe_port_holder(settings.port)),
          "Give every peer another with --port. On one host, --link local needs none."};
}

Diagnosis check_socket_buffers(const Settings& settings) {
  constexpr std::uint64_t kAmpleBuffer = 4 << 20;
  std::uint64_t limit = 0;
  if (settings.link == LinkMode::kLocal) return {Level::kOk, "buffers", "--link local needs none"};
  if (!(std::ifstream{"/proc/sys/net/core/rmem_max"} >> limit)) {
    return {Level::kOk, "buffers", "net.core.rmem_max cannot be read in this network namespace"};
  }
  const std::string detail = fmt::format("net.core.rmem_max is {}", limit);
  if (limit >= kAmpleBuffer) return {Level::kOk, "buffers", detail};
  return {Level::kWarning, "buffers", detail + "; small socket buffers limit bandwidth over UDP",
          fmt::format("On every host: sysctl -w net.core.rmem_max={0} net.core.wmem_max={0}",
                      kAmpleBuffer)};
}

Diagnosis check_descriptors() {
  constexpr rlim_t kEnough = 1024;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string detail = fmt::format("a process may open {} files", limit.rlim_cur);
  if (limit.rlim_cur >= kEnough) return {Level::kOk, "descriptors", detail};
  return {Level::kWarning, "descriptors", detail + ", and each local peer takes a few",
          fmt::format("ulimit -n {}", kEnough)};
}

}  // namespace

std::vector<Diagnosis> check_machine(const Settings& settings) {
  const runtime::Port port{settings};
  return {check_installation(),      check_verbs_library(),    check_address(port),
          check_mtu(settings, port), check_udp_port(settings), check_socket_buffers(settings),
          check_descriptors()};
}

}  // namespace softhca::cli
