#include "runtime/links/udp/port_holder.hpp"

#include <fmt/format.h>

#include "core/base/words.hpp"
#include "os/socket_names.hpp"
#include "os/socket_tables.hpp"

namespace softhca::runtime {

std::string describe_port_holder(std::uint16_t port) {
  for (const FabricSocket& socket : list_fabric_sockets().value_or(std::vector<FabricSocket>{})) {
    if (!socket.is_udp_member(port)) continue;
    return escaped(fmt::format("fabric \"{}\" of user {}", socket.fabric, socket.user));
  }

  const std::vector<IpSocket> holders = sockets_at_port("udp", port);
  if (holders.empty()) return "another program";
  if (holders.front().user == 0) return "a program of root, or the kernel's Soft-RoCE";
  return fmt::format("a program of user {}", holders.front().user);
}

}  // namespace softhca::runtime
