#pragma once

#include <array>

#include "core/cm/environment.hpp"
#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"

namespace softhca::runtime {

/// Asks the kernel's routing and neighbour tables.
class RoutingTable {
 public:
  /// `source` may be unspecified. Fails with the kernel's errno, such as ENETUNREACH.
  tl::expected<cm::Route, int> find_route(const Gid& source, const cm::Endpoint& destination);

  /// Whether the link address of the route's next hop is known. If the kernel is not already
  /// asking for it, an empty datagram to `udp_port` makes it start.
  bool resolve_neighbour(const cm::Route& route, std::uint16_t udp_port);

 private:
  /// Returns the body of the answer.
  tl::expected<Bytes, int> ask(std::uint16_t type, Bytes request);

  Descriptor socket_;
  std::uint32_t sequence_ = 0;
  std::array<std::uint8_t, 1024> answer_{};
};

}  // namespace softhca::runtime
