#include "runtime/links/udp/port_holder.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/base/words.hpp"
#include "os/socket_tables.hpp"

namespace softhca::runtime {

std::string describe_port_holder(std::uint16_t port) {
  // A member of a port listens at @softhca/VERSION/USER/FABRIC/udp/PORT/BLOCK.
  for (const std::string& name : abstract_names("softhca/").value_or(std::set<std::string>{})) {
    const auto parts = split(name, '/');
    if (parts.size() == 7 && parts[4] == "udp" && parts[5] == std::to_string(port)) {
      return escaped(fmt::format("fabric \"{}\" of user {}", parts[3], parts[2]));
    }
  }

  const std::vector<IpSocket> holders = sockets_at_port("udp", port);
  if (holders.empty()) return "another program";
  if (holders.front().user == 0) return "a program of root, or the kernel's Soft-RoCE";
  return fmt::format("a program of user {}", holders.front().user);
}

}  // namespace softhca::runtime
