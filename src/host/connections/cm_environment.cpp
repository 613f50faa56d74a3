#include "host/connections/cm_environment.hpp"

#include <fmt/format.h>

#include "base/verbs.hpp"
#include "host/port.hpp"
#include "host/system/clock.hpp"
#include "host/udp/network.hpp"

namespace softhca::host {
namespace {

bool hears_other_hosts(const Gid& address, const Settings& settings) {
  return !address.is_loopback() && settings.link != LinkMode::kLocal;
}

}  // namespace

std::optional<std::uint8_t> CmEnvironment::gid_index(const Gid& address) {
  constexpr Duration kMemory = 1s;
  if (const Instant time = now(); time > foreign_expiry_) {
    foreign_.clear();
    foreign_expiry_ = time + kMemory;
  }
  if (foreign_.contains(address)) return std::nullopt;
  const auto index = surroundings_.port.index_of(address);
  if (!index) foreign_.insert(address);
  return index;
}

ibv_mtu CmEnvironment::mtu() { return mtu_code(surroundings_.port.mtu()); }

cm::Result<cm::Route> CmEnvironment::find_route(const Gid& source,
                                                const cm::Endpoint& destination) {
  const Gid& address = destination.address;
  const Port& port = surroundings_.port;
  if (const auto index = gid_index(address)) {
    // The routing table has no say within a host, which may not even have `lo` up.
    const GidEntry entry = port.entry(*index).value_or(GidEntry{});
    const bool is_alias = address.is_ipv4() && address.is_loopback();
    const Gid chosen = is_alias ? Gid::from_ipv4(INADDR_LOOPBACK) : address;
    return cm::Route{source.is_unspecified() ? chosen : source, entry.interface_index};
  }
  if (address.is_multicast() && !source.is_unspecified()) {
    return cm::Route{source, port.interface_index()};
  }
  if (surroundings_.settings.link == LinkMode::kLocal && !address.is_multicast()) {
    return refuse_aloud(ENETUNREACH,
                        address.to_string() + " is another host, which --link local does not reach");
  }
  const auto route = routes_.find_route(source, destination);
  if (!route) {
    return cm::refuse(route.error(), fmt::format("no route to {}: {}", address.to_string(),
                                                 strerrordesc_np(route.error())));
  }
  if (!address.is_multicast() && route->interface != Ingress::kLoopback && !port.listens_on(route->interface)) {
    return refuse_aloud(ENETUNREACH,
                        fmt::format("the route to {} is through an interface that {} rules out",
                                    address.to_string(), port.restriction()));
  }
  return *route;
}

bool CmEnvironment::resolve_neighbour(const cm::Route& route) {
  return !route.next_hop || routes_.resolve_neighbour(route, surroundings_.settings.port);
}

bool CmEnvironment::claim(const cm::Binding& binding) {
  if (!ports_.claim(binding)) return false;
  if (binding.use == cm::Binding::Use::kListening &&
      hears_other_hosts(binding.address, surroundings_.settings)) {
    open_network_for_listener();
  }
  return true;
}

/// A failure is reported if the id goes on to listen.
void CmEnvironment::expect_requests(const Gid& address) {
  if (hears_other_hosts(address, surroundings_.settings)) (void)surroundings_.network.open();
}

void CmEnvironment::open_network_for_listener() const {
  const auto opened = surroundings_.network.open();
  if (opened) return;
  const std::string text =
      "a listener will not hear other hosts: " + surroundings_.network.explain(opened.error());
  // Fabrics that only work within their host are many, and all but one find the port taken.
  opened.error().error == EADDRINUSE ? surroundings_.log.trace(text)
                                     : surroundings_.log.notice(text);
}

tl::unexpected<cm::Refusal> CmEnvironment::refuse_aloud(int error, std::string reason) const {
  surroundings_.log.notice(reason);
  return cm::refuse(error, std::move(reason));
}

void CmEnvironment::count_dropped_request() { surroundings_.network.count_discard(true); }

/// A client that waits for its server fails many times a second.
void CmEnvironment::explain(const std::string& text) {
  constexpr Duration kInterval = 10s;
  constexpr int kBurst = 3;
  const Instant time = now();
  if (explained_until_ > time + (kBurst - 1) * kInterval) return surroundings_.log.trace(text);
  explained_until_ = std::max(explained_until_, time) + kInterval;
  surroundings_.log.tell(text);
}

}  // namespace softhca::host
