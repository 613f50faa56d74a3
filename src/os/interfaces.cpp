#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "os/netlink.hpp"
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

void add_address(const sockaddr& address, Interface& interface) {
  if (address.sa_family == AF_PACKET) {
    const auto& link = reinterpret_cast<const sockaddr_ll&>(address);
    interface.index = link.sll_ifindex;
    std::copy_n(link.sll_addr, std::min<std::size_t>(link.sll_halen, interface.mac.size()),
                interface.mac.begin());
  } else if (address.sa_family == AF_INET || address.sa_family == AF_INET6) {
    interface.addresses.push_back(SocketAddress{address}.gid());
  }
}

}  // namespace

std::vector<Interface> list_interfaces() {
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
                                        .is_up = (item->ifa_flags & IFF_UP) != 0,
                                        .is_loopback = (item->ifa_flags & IFF_LOOPBACK) != 0});
      if (item->ifa_addr == nullptr) interface->index = if_nametoindex(name.c_str());
    }
    if (item->ifa_addr != nullptr) add_address(*item->ifa_addr, *interface);
  }
  freeifaddrs(list);
  return interfaces;
}

Interface choose_interface(std::span<const Interface> interfaces, const std::string& wanted) {
  auto found = std::ranges::find(interfaces, wanted, &Interface::name);
  if (found == interfaces.end()) {
    found = std::ranges::find(interfaces, interface_of_default_route(), &Interface::index);
  }
  if (found == interfaces.end()) {
    found = std::ranges::find_if(interfaces, [](const Interface& interface) {
      return interface.is_up && !interface.is_loopback && !interface.addresses.empty();
    });
  }
  if (found == interfaces.end()) found = std::ranges::find_if(interfaces, &Interface::is_loopback);
  return found != interfaces.end() ? *found : Interface{};
}

bool has_address(std::span<const Interface> interfaces, const Gid& address) {
  return std::ranges::any_of(interfaces, [&](const Interface& interface) {
    return std::ranges::count(interface.addresses, address) != 0;
  });
}

std::optional<std::uint32_t> mtu_of_interface(const std::string& name) {
  const Descriptor any_socket{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq request{};
  name.copy(request.ifr_name, IF_NAMESIZE - 1);
  if (ioctl(any_socket.get(), SIOCGIFMTU, &request) != 0) return std::nullopt;
  return request.ifr_mtu;
}

}  // namespace softhca
