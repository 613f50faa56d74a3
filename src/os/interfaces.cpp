#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>

#include "os/netlink.hpp"
#include "os/raw_call.hpp"
#include "os/socket_address.hpp"

namespace softhca {
namespace {

/// Of several next hops, the first counts. 0 if the route leads nowhere.
std::uint32_t interface_of(const NetlinkAnswer& route) {
  const Bytes hops = route.find(RTA_MULTIPATH);
  if (hops.size() >= sizeof(rtnexthop)) return load_unaligned<rtnexthop>(hops.data()).rtnh_ifindex;
  return route.find_number(RTA_OIF).value_or(0);
}

/// 0 if there is no IPv4 default route.
std::uint32_t interface_of_default_route() {
  std::uint32_t best = 0;
  std::uint32_t best_metric = UINT32_MAX;
  const auto consider = [&](const NetlinkAnswer& route) {
    const auto fixed = load_unaligned<rtmsg>(route.fixed.data());
    const std::uint32_t metric = route.find_number(RTA_PRIORITY).value_or(0);
    const bool is_default =
        fixed.rtm_family == AF_INET && fixed.rtm_table == RT_TABLE_MAIN && fixed.rtm_dst_len == 0;
    if (!is_default || metric >= best_metric) return;
    best = interface_of(route);
    best_metric = metric;
  };
  const rtmsg ipv4{.rtm_family = AF_INET};
  (void)NetlinkSocket{}.ask({.type = RTM_GETROUTE, .fixed = bytes_of(ipv4), .is_dump = true},
                            consider);
  return best;
}

std::uint8_t prefix_length_of(const sockaddr* netmask) {
  if (netmask == nullptr) return 0;
  const Gid mask = SocketAddress{*netmask}.gid();
  int bits = 0;
  for (const std::uint8_t byte :
       Bytes{mask.bytes}.subspan(netmask->sa_family == AF_INET ? Gid::kIpv4Offset : 0)) {
    bits += std::popcount(byte);
  }
  return bits;
}

/// IFF_RUNNING follows the carrier up to a second late.
bool shows_link(unsigned flags) {
  constexpr unsigned kLowerUp = 1U << 16;  // <linux/if.h> has it, but clashes with <net/if.h>.
  return (flags & IFF_UP) != 0 && (flags & (IFF_RUNNING | kLowerUp)) != 0;
}

std::optional<std::uint32_t> mtu_of_interface(const Descriptor& any_socket,
                                              const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IF_NAMESIZE - 1);
  if (ioctl(any_socket.get(), SIOCGIFMTU, &request) != 0) return std::nullopt;
  return request.ifr_mtu;
}

void add_address(const ifaddrs& item, Interface& interface) {
  const sockaddr& address = *item.ifa_addr;
  if (address.sa_family == AF_PACKET) {
    const auto& link = reinterpret_cast<const sockaddr_ll&>(address);
    interface.index = link.sll_ifindex;
    std::copy_n(link.sll_addr, std::min<std::size_t>(link.sll_halen, interface.mac.size()),
                interface.mac.begin());
  } else if (address.sa_family == AF_INET || address.sa_family == AF_INET6) {
    interface.addresses.push_back(
        {SocketAddress{address}.gid(), prefix_length_of(item.ifa_netmask)});
  }
}

}  // namespace

std::vector<Interface> list_interfaces() {
  const OpeningGuard guard;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    // An address with a label is listed as "eth0:label".
    const std::string_view label = item->ifa_name;
    const std::string name{label.substr(0, label.find(':'))};
    auto interface = std::ranges::find(interfaces, name, &Interface::name);
    if (interface == interfaces.end()) {
      interface =
          interfaces.insert(interface, {.name = name,
                                        .has_link = shows_link(item->ifa_flags),
                                        .is_loopback = (item->ifa_flags & IFF_LOOPBACK) != 0});
      if (item->ifa_addr == nullptr) interface->index = if_nametoindex(name.c_str());
    }
    if (item->ifa_addr != nullptr) add_address(*item, *interface);
  }
  freeifaddrs(list);
  const auto any_socket = Descriptor::from(socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  for (Interface& each : interfaces) each.mtu = mtu_of_interface(any_socket, each.name);
  return interfaces;
}

Interface choose_interface(std::span<const Interface> interfaces) {
  const std::uint32_t default_route = interface_of_default_route();
  const auto merit = [&](const Interface& interface) {
    const bool is_usable =
        interface.has_link && !interface.is_loopback && !interface.addresses.empty();
    const bool has_ipv4 =
        std::ranges::any_of(interface.addresses, &Gid::is_ipv4, &InterfaceAddress::gid);
    return std::array{is_usable, interface.is_loopback, has_ipv4, interface.index == default_route};
  };
  const auto best = std::ranges::max_element(interfaces, {}, merit);
  return best != interfaces.end() ? *best : Interface{};
}

bool InterfaceWatch::open() {
  auto made = Descriptor::from(socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (!made || bind(made.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    return false;
  }
  socket_ = std::move(made);
  return true;
}

/// What a message says does not matter, and ENOBUFS stands for those that did not fit.
bool InterfaceWatch::take_news() {
  for (bool has_news = false;; has_news = true) {
    std::uint8_t first = 0;
    const long result =
        raw_call(SYS_recvfrom, socket_.get(), &first, 1, MSG_DONTWAIT, nullptr, nullptr);
    if (result <= 0 && result != -ENOBUFS) return has_news;
  }
}

}  // namespace softhca
