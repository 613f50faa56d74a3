#include "runtime/cm/cm_environment.hpp"

#include <fmt/format.h>

#include "os/clock.hpp"
#include "runtime/observe/quirks.hpp"

namespace softhca::runtime {

CmEnvironment::CmEnvironment(const Settings& settings, Port& port, const Faults& faults,
                             UdpReceiver& udp, Log& log, const LockTable& fabric, cm::Owner self)
    : settings_{settings},
      port_{port},
      faults_{faults},
      udp_{udp},
      log_{log},
      fabric_{fabric, self},
      same_name_{fabric.sibling(fmt::format("udp/{}/{}", settings.port, settings.fabric)), self},
      host_{fabric.sibling(fmt::format("udp/{}", settings.port)), self} {}

Result<cm::Attachment> CmEnvironment::attach(const Gid& address) {
  const auto index = port_.index_of(address);
  if (!index) return refuse(EADDRNOTAVAIL, address.to_string() + " is not an address of this host");
  if (faults_.is_removed()) {
    return refuse(ENODEV, "the device of " + address.to_string() + " has been removed");
  }
  return cm::Attachment{.guid = port_.guid(),
                        .gid_index = static_cast<std::uint8_t>(*index),
                        .mtu = mtu_code(port_.mtu()),
                        .port_address = port_.entry(1).value_or(GidEntry{}).gid};
}

Result<cm::Route> CmEnvironment::find_route(const Gid& source, const cm::Endpoint& destination) {
  const Gid& address = destination.address;
  if (const auto index = port_.index_of(address)) {
    // The routing table has no say within a host, which may not even have `lo` up.
    const GidEntry entry = port_.entry(*index).value_or(GidEntry{});
    const bool is_alias = address.is_ipv4() && address.is_loopback();
    const Gid chosen = is_alias ? Gid::from_ipv4(INADDR_LOOPBACK) : address;
    return cm::Route{source.is_unspecified() ? chosen : source, entry.interface_index};
  }
  if (address.is_multicast() && !source.is_unspecified()) {
    return cm::Route{source, port_.interface_index()};
  }
  if (settings_.link == LinkMode::kLocal && !address.is_multicast()) {
    return refuse_aloud(
        ENETUNREACH, address.to_string() + " is another host, which --link local does not reach");
  }
  const auto route = routes_.find_route(source, destination);
  if (!route) {
    return refuse(route.error().error, fmt::format("no route to {}: {}", address.to_string(),
                                                   strerrordesc_np(route.error().error)));
  }
  if (!address.is_multicast() && route->interface != Ingress::kLoopback &&
      !port_.listens_on(route->interface)) {
    return refuse_aloud(ENETUNREACH,
                        fmt::format("the route to {} is through an interface that {} rules out",
                                    address.to_string(), port_.restriction()));
  }
  return *route;
}

bool CmEnvironment::resolve_neighbour(const cm::Route& route) {
  return !route.next_hop || routes_.resolve_neighbour(route, settings_.port);
}

bool CmEnvironment::claim(const cm::Binding& binding) {
  if (!fabric_.claim(binding)) return false;
  if (!is_for_other_hosts(binding.address)) return true;
  if (claim_on_host(binding)) {
    // A listener that is only told of the failure can still serve the clients on this host.
    if (binding.use == cm::Binding::Use::kListening) (void)require_other_hosts(binding.address);
    return true;
  }
  fabric_.release(binding);
  // Unlike a clash within the fabric, this one is with a process that `softhca ps` may not show.
  if (binding.use != cm::Binding::Use::kEphemeral) {
    explain(fmt::format(
        "cannot bind {}: another user or fabric of this host holds that rdma_cm port; choose "
        "another, or keep this job off the network with --link local",
        cm::Endpoint{binding.address, binding.service.port}.to_string()));
  }
  return false;
}

/// Servers bind a wildcard even when all their clients are local, so one does not yield to a fabric
/// of another name. Other hosts still reach one owner: a single fabric holds the UDP port, and it
/// refuses the clients of any other.
bool CmEnvironment::claim_on_host(const cm::Binding& binding) {
  if (!same_name_.claim(binding)) return false;
  const bool is_wildcard =
      binding.address.is_unspecified() && binding.use != cm::Binding::Use::kEphemeral;
  if (is_wildcard ? host_.record(binding) : host_.claim(binding)) return true;
  same_name_.release(binding);
  return false;
}

void CmEnvironment::release(const cm::Binding& binding) {
  fabric_.release(binding);
  if (!is_for_other_hosts(binding.address)) return;
  same_name_.release(binding);
  host_.release(binding);
}

/// A failure is reported if the id goes on to listen.
void CmEnvironment::expect_requests(const Gid& address) {
  if (is_for_other_hosts(address)) (void)udp_.open();
}

Result<> CmEnvironment::require_other_hosts(const Gid& address) {
  if (!address.is_unspecified() && !address.is_loopback()) {
    const GidEntry entry = port_.entry(port_.index_of(address).value_or(0)).value_or(GidEntry{});
    // An address on `lo` is reached through whichever interface a route leads to.
    if (!port_.hears_other_hosts() ||
        (entry.interface_index != Ingress::kLoopback && !port_.listens_on(entry.interface_index))) {
      return refuse_aloud(ENETUNREACH,
                          fmt::format("a listener on {} will not hear other hosts: {} rules out {}",
                                      address.to_string(), port_.restriction(), entry.interface));
    }
  }
  if (!is_for_other_hosts(address)) return {};
  const auto opened = udp_.open();
  if (opened) return {};
  return refuse_aloud(opened.error().error,
                      "a listener will not hear other hosts: " + udp_.explain(opened.error()));
}

bool CmEnvironment::is_for_other_hosts(const Gid& address) const {
  return !address.is_loopback() && port_.hears_other_hosts();
}

tl::unexpected<Refusal> CmEnvironment::refuse_aloud(int error, std::string reason) const {
  log_.notice(reason);
  return refuse(error, std::move(reason));
}

void CmEnvironment::on_waiting_for_listener() { trace_quirk(log_, Quirk::kListenAgain); }

/// A client that waits for its server fails many times a second.
void CmEnvironment::explain(const std::string& text) {
  constexpr Duration kInterval = 10s;
  constexpr int kBurst = 3;
  const Instant time = now();
  if (explained_until_ > time + (kBurst - 1) * kInterval) return log_.trace(text);
  explained_until_ = std::max(explained_until_, time) + kInterval;
  log_.tell(text);
}

}  // namespace softhca::runtime
