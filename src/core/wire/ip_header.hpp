// The IP header around a packet. The kernel writes the real one, but the checksum covers it and
// a datagram's receiver is given a copy, so we must be able to make it too.
#pragma once

#include <array>
#include <cstdint>

#include "core/base/gid.hpp"
#include "core/base/port_set.hpp"

namespace softhca::wire {

inline constexpr std::size_t kIpv4HeaderSize = 20;
inline constexpr std::size_t kIpv6HeaderSize = 40;
inline constexpr std::size_t kUdpHeaderSize = 8;

/// Explicit congestion notification (ECN): the low two bits of the traffic class.
enum class Ecn : std::uint8_t { kNotCapable = 0, kCapable = 2, kMarked = 3 };
inline constexpr std::uint8_t kEcnMask = 3;

/// The fields of an IP header that the transport chooses or looks at.
struct Path {
  Gid source;
  Gid destination;
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 64;
  /// The sender's port. It is in no header, and means nothing in a packet that has arrived.
  PortNumber port = 1;

  Ecn ecn() const { return static_cast<Ecn>(traffic_class & kEcnMask); }
  void set_ecn(Ecn ecn) {
    traffic_class = (traffic_class & ~kEcnMask) | static_cast<std::uint8_t>(ecn);
  }

  /// The way back, through `own_port` of the receiver.
  Path reversed(PortNumber own_port) const {
    return {.source = destination, .destination = source, .port = own_port};
  }

  auto operator<=>(const Path&) const = default;
};

/// Writes the header of a UDP datagram with `datagram_size` bytes of payload, and returns its
/// size. An IPv4 header has the don't-fragment flag, the given identification and no checksum.
std::size_t write_ip_header(const Path& path, std::size_t datagram_size, std::uint16_t ipv4_id,
                            std::uint8_t* out);

/// The global routing header: what precedes a datagram's payload in its receive buffer.
using RoutingHeader = std::array<std::uint8_t, kIpv6HeaderSize>;

/// An IPv6 header, or 20 zero bytes and then an IPv4 header with a valid checksum.
RoutingHeader make_routing_header(const Path& path, std::size_t datagram_size);

/// The path that `header` describes, or nothing if it is neither of those forms.
std::optional<Path> parse_routing_header(const RoutingHeader& header);

}  // namespace softhca::wire
