// The sockets of this thread's network namespace, whoever owns them, as /proc lists them.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace softhca {

struct IpSocket {
  std::uint64_t user;
  bool is_listening;
};

/// Those of both families whose local port is `port`. `protocol` is "tcp" or "udp".
std::vector<IpSocket> sockets_at_port(std::string_view protocol, std::uint16_t port);

/// The abstract Unix names that begin with `prefix`, or nothing if /proc cannot be read.
std::optional<std::set<std::string>> abstract_names(std::string_view prefix);

}  // namespace softhca
