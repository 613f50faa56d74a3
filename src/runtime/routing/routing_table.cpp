#include "runtime/routing/routing_table.hpp"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <vector>

#include "os/socket_address.hpp"

namespace softhca::runtime {
namespace {

std::uint8_t family_of(const Gid& address) { return address.is_ipv4() ? AF_INET : AF_INET6; }

Bytes octets_of(const Gid& address) {
  return Bytes{address.bytes}.subspan(address.is_ipv4() ? Gid::kIpv4Offset : 0);
}

/// A netlink request: a fixed part, and then attributes.
class NetlinkRequest {
 public:
  explicit NetlinkRequest(Bytes fixed) { append(fixed); }

  void add(std::uint16_t type, Bytes value) {
    append(bytes_of(rtattr{static_cast<std::uint16_t>(RTA_LENGTH(value.size())), type}));
    append(value);
  }
  Bytes bytes() const { return bytes_; }

 private:
  void append(Bytes more) {
    for (const std::uint8_t byte : more) bytes_.push_back(byte);
  }

  std::vector<std::uint8_t> bytes_;
};

/// Empty if there is none of that type.
Bytes find_attribute(Bytes attributes, std::uint16_t type) {
  while (attributes.size() >= sizeof(rtattr)) {
    const auto header = load_unaligned<rtattr>(attributes.data());
    if (header.rta_len < sizeof header || header.rta_len > attributes.size()) break;
    if (header.rta_type == type) return attributes.first(header.rta_len).subspan(sizeof header);
    attributes =
        attributes.subspan(std::min<std::size_t>(RTA_ALIGN(header.rta_len), attributes.size()));
  }
  return {};
}

std::optional<Gid> address_in(Bytes attribute) {
  if (attribute.size() == sizeof(Gid)) return Gid::from_bytes(attribute.data());
  if (attribute.size() == sizeof(in_addr)) return Gid::from_ipv4(load_be32(attribute.data()));
  return std::nullopt;
}

void send_empty_datagram(const cm::Route& route, std::uint16_t port) {
  const Gid& to = *route.next_hop;
  const Descriptor udp{socket(family_of(to), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  const SocketAddress address{to, port, route.interface};
  sendto(udp.get(), "", 0, 0, address.get(), address.size());
}

}  // namespace

tl::expected<cm::Route, int> RoutingTable::find_route(const Gid& source,
                                                      const cm::Endpoint& destination) {
  const auto bits = static_cast<std::uint8_t>(octets_of(destination.address).size() * 8);
  const bool has_source = !source.is_unspecified();
  NetlinkRequest request{
      bytes_of(rtmsg{family_of(destination.address), bits, has_source ? bits : std::uint8_t{0}})};
  request.add(RTA_DST, octets_of(destination.address));
  if (has_source) request.add(RTA_SRC, octets_of(source));
  if (destination.scope != 0) request.add(RTA_OIF, bytes_of(destination.scope));

  const auto answer = ask(RTM_GETROUTE, request.bytes());
  if (!answer) return tl::unexpected{answer.error()};
  if (answer->size() < sizeof(rtmsg)) return tl::unexpected{EIO};
  const Bytes attributes = answer->subspan(sizeof(rtmsg));
  const auto chosen = has_source ? source : address_in(find_attribute(attributes, RTA_PREFSRC));
  const Bytes interface = find_attribute(attributes, RTA_OIF);
  if (!chosen || interface.size() != sizeof(std::uint32_t)) return tl::unexpected{EADDRNOTAVAIL};

  cm::Route route{*chosen, load_unaligned<std::uint32_t>(interface.data())};
  // A gateway of the other IP version is named by RTA_VIA. It is taken on trust.
  if (load_unaligned<rtmsg>(answer->data()).rtm_type == RTN_UNICAST &&
      find_attribute(attributes, RTA_VIA).empty()) {
    route.next_hop =
        address_in(find_attribute(attributes, RTA_GATEWAY)).value_or(destination.address);
  }
  return route;
}

bool RoutingTable::resolve_neighbour(const cm::Route& route, std::uint16_t udp_port) {
  const auto state_of = [&](const Gid& address) -> unsigned {
    NetlinkRequest request{bytes_of(
        ndmsg{.ndm_family = family_of(address), .ndm_ifindex = static_cast<int>(route.interface)})};
    request.add(NDA_DST, octets_of(address));
    const auto answer = ask(RTM_GETNEIGH, request.bytes());
    if (answer && answer->size() >= sizeof(ndmsg)) {
      return load_unaligned<ndmsg>(answer->data()).ndm_state;
    }
    // A kernel that cannot say gets the benefit of the doubt.
    return !answer && answer.error() == ENOENT ? NUD_NONE : NUD_NOARP;
  };

  unsigned state = state_of(*route.next_hop);
  // A point-to-point link keeps one entry for all destinations, under the address 0.0.0.0.
  if (state == NUD_NONE && route.next_hop->is_ipv4()) state = state_of(Gid::from_ipv4(0));
  if (state == NUD_NONE || state == NUD_FAILED) send_empty_datagram(route, udp_port);
  return (state & ~(NUD_INCOMPLETE | NUD_FAILED)) != 0;
}

tl::expected<Bytes, int> RoutingTable::ask(std::uint16_t type, Bytes request) {
  if (!socket_) socket_ = Descriptor{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
  if (!socket_) return tl::unexpected{errno};

  nlmsghdr header{static_cast<std::uint32_t>(NLMSG_LENGTH(request.size())), type, NLM_F_REQUEST,
                  ++sequence_};
  std::array parts{iovec{&header, sizeof header},
                   iovec{const_cast<std::uint8_t*>(request.data()), request.size()}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  if (sendmsg(socket_.get(), &message, 0) < 0) return tl::unexpected{errno};

  // The kernel has answered by the time that sendmsg() returns.
  ssize_t size = 0;
  do {
    size = recv(socket_.get(), answer_.data(), answer_.size(), MSG_DONTWAIT);
    if (size < 0) return tl::unexpected{errno};
    if (size < static_cast<ssize_t>(NLMSG_LENGTH(sizeof(int)))) return tl::unexpected{EIO};
    header = load_unaligned<nlmsghdr>(answer_.data());
  } while (header.nlmsg_seq != sequence_);

  const Bytes body = Bytes{answer_}.first(size).subspan(sizeof header);
  if (header.nlmsg_type == NLMSG_ERROR) return tl::unexpected{-load_unaligned<int>(body.data())};
  return body;
}

}  // namespace softhca::runtime
