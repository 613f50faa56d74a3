#include "runtime/routing/routing_table.hpp"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "os/clock.hpp"
#include "os/socket_address.hpp"

namespace softhca::runtime {
namespace {

std::uint8_t family_of(const Gid& address) { return address.is_ipv4() ? AF_INET : AF_INET6; }

Bytes octets_of(const Gid& address) {
  return Bytes{address.bytes}.subspan(address.is_ipv4() ? Gid::kIpv4Offset : 0);
}

std::optional<Gid> address_in(Bytes attribute) {
  if (attribute.size() == sizeof(Gid)) return Gid::from_bytes(attribute.data());
  if (attribute.size() == sizeof(in_addr)) return Gid::from_ipv4(load_be32(attribute.data()));
  return std::nullopt;
}

void send_empty_datagram(const cm::Route& route, std::uint16_t port) {
  const Gid& to = *route.next_hop;
  const auto udp =
      Descriptor::from(socket, family_of(to), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const SocketAddress address{to, port, route.interface};
  // Another interface may be on the same subnet.
  const std::uint32_t interface = htobe32(route.interface);
  setsockopt(udp.get(), to.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6,
             to.is_ipv4() ? IP_UNICAST_IF : IPV6_UNICAST_IF, &interface, sizeof interface);
  sendto(udp.get(), "", 0, 0, address.get(), address.size());
}

Result<> ask_about_route(NetlinkSocket& netlink, const Gid& source, const cm::Endpoint& destination,
                         unsigned flags, const std::function<void(const NetlinkAnswer&)>& take) {
  const auto bits = static_cast<std::uint8_t>(octets_of(destination.address).size() * 8);
  // Given a source, IPv6 takes the interface for a mere preference.
  const bool has_source = !source.is_unspecified() && (source.is_ipv4() || destination.scope == 0);
  const rtmsg question{.rtm_family = family_of(destination.address),
                       .rtm_dst_len = bits,
                       .rtm_src_len = has_source ? bits : std::uint8_t{0},
                       .rtm_flags = flags};
  NetlinkRequest request{RTM_GETROUTE, bytes_of(question)};
  request.attributes.push_back({RTA_DST, octets_of(destination.address)});
  if (has_source) request.attributes.push_back({RTA_SRC, octets_of(source)});
  if (destination.scope != 0) request.attributes.push_back({RTA_OIF, bytes_of(destination.scope)});
  return netlink.ask(request, take);
}

}  // namespace

Result<cm::Route> RoutingTable::find_route(const Gid& source, const cm::Endpoint& destination,
                                           std::uint32_t interface) {
  if (interface == 0) return ask_for_route(source, destination);
  cm::Endpoint scoped = destination;
  if (scoped.scope == 0) scoped.scope = interface;
  if (scoped.scope == interface && has_entry_for(source, scoped)) {
    auto route = ask_for_route(source, scoped);
    if (!route || route->interface == interface) return route;
  }
  return system_error("find a route", ENETUNREACH);
}

/// Given an interface, IPv4 takes a destination to which no route leads for a neighbour.
bool RoutingTable::has_entry_for(const Gid& source, const cm::Endpoint& destination) {
  return destination.address.is_multicast() ||
         ask_about_route(netlink_, source, destination, RTM_F_FIB_MATCH, [](const auto&) {});
}

Result<cm::Route> RoutingTable::ask_for_route(const Gid& source, const cm::Endpoint& destination) {
  const bool has_source = !source.is_unspecified();
  Result<cm::Route> route = system_error("find a route", EADDRNOTAVAIL);
  const auto take = [&](const NetlinkAnswer& answer) {
    const auto chosen = has_source ? source : address_in(answer.find(RTA_PREFSRC));
    const auto interface = answer.find_number(RTA_OIF);
    if (!chosen || !interface) return;
    route = cm::Route{*chosen, *interface};
    // A gateway of the other IP version is named by RTA_VIA. It is taken on trust.
    if (load_unaligned<rtmsg>(answer.fixed.data()).rtm_type == RTN_UNICAST &&
        answer.find(RTA_VIA).empty()) {
      route->next_hop = address_in(answer.find(RTA_GATEWAY)).value_or(destination.address);
    }
  };
  SOFTHCA_TRY(ask_about_route(netlink_, source, destination, 0, take));
  return route;
}

unsigned RoutingTable::neighbour_state(const Gid& address, std::uint32_t interface) {
  const ndmsg question{.ndm_family = family_of(address),
                       .ndm_ifindex = static_cast<int>(interface)};
  // A kernel that cannot say gets the benefit of the doubt.
  unsigned state = NUD_NOARP;
  const auto asked =
      netlink_.ask({RTM_GETNEIGH, bytes_of(question), {{NDA_DST, octets_of(address)}}},
                   [&](const NetlinkAnswer& answer) {
                     state = load_unaligned<ndmsg>(answer.fixed.data()).ndm_state;
                   });
  return !asked && asked.error().error == ENOENT ? NUD_NONE : state;
}

unsigned RoutingTable::state_of_next_hop(const cm::Route& route) {
  const unsigned state = neighbour_state(*route.next_hop, route.interface);
  if (state != NUD_NONE || !route.next_hop->is_ipv4()) return state;
  // A point-to-point link keeps one entry for all destinations, under the address 0.0.0.0.
  return neighbour_state(Gid::from_ipv4(0), route.interface);
}

bool RoutingTable::resolve_neighbour(const cm::Route& route, std::uint16_t udp_port) {
  const unsigned state = state_of_next_hop(route);
  if (state == NUD_NONE || state == NUD_FAILED) send_empty_datagram(route, udp_port);
  return (state & ~(NUD_INCOMPLETE | NUD_FAILED)) != 0;
}

bool RoutingTable::await_neighbour(const cm::Route& route, std::uint16_t udp_port) {
  if (resolve_neighbour(route, udp_port)) return true;
  // Other senders may keep the kernel asking.
  const Instant deadline = now() + 4s;
  for (Duration rest = 100us; now() < deadline; rest = std::min<Duration>(2 * rest, 20ms)) {
    // With no entry the kernel has not asked, so the neighbour is not to blame.
    if (const unsigned state = state_of_next_hop(route); state != NUD_INCOMPLETE)
      return state != NUD_FAILED;
    std::this_thread::sleep_for(rest);
  }
  return false;
}

bool RoutingTable::is_neighbour_silent(const cm::Route& route) {
  return (state_of_next_hop(route) & (NUD_INCOMPLETE | NUD_FAILED)) != 0;
}

}  // namespace softhca::runtime
