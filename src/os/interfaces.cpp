#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "os/descriptor.hpp"
#include "os/socket_address.hpp"

namespace softhca {
namespace {

/// Empty if there is no IPv4 default route.
std::string interface_of_default_route() {
  std::FILE* routes = std::fopen("/proc/thread-self/net/route", "re");
  if (routes == nullptr) return {};
  std::string best;
  unsigned best_metric = UINT_MAX;
  for (std::array<char, 256> line{}; std::fgets(line.data(), line.size(), routes) != nullptr;) {
    std::array<char, IF_NAMESIZE> name{};
    unsigned metric = 0;
    unsigned mask = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers.
    const int fields =
        std::sscanf(line.data(), "%15s %*x %*x %*x %*d %*d %u %x", name.data(), &metric, &mask);
    if (fields == 3 && mask == 0 && metric < best_metric) {
      best = name.data();
      best_metric = metric;
    }
  }
  std::fclose(routes);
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
    found = std::ranges::find(interfaces, interface_of_default_route(), &Interface::name);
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
