#include "core/wire/ip_header.hpp"

namespace softhca::wire {
namespace {

constexpr std::uint8_t kUdpProtocol = 17;
constexpr std::uint16_t kDontFragment = 0x4000;
constexpr std::uint8_t kIpv4WithoutOptions = 0x45;

/// Zero for a header whose checksum field is right.
std::uint16_t ipv4_checksum(const std::uint8_t* header) {
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < kIpv4HeaderSize; at += 2) sum += load_be16(header + at);
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~(sum + (sum >> 16)));
}

}  // namespace

std::size_t write_ip_header(const Path& path, std::size_t datagram_size, std::uint16_t ipv4_id,
                            std::uint8_t* out) {
  const std::size_t udp_size = kUdpHeaderSize + datagram_size;
  if (path.destination.is_ipv4()) {
    out[0] = kIpv4WithoutOptions;
    out[1] = path.traffic_class;
    store_be16(out + 2, kIpv4HeaderSize + udp_size);
    store_be16(out + 4, ipv4_id);
    store_be16(out + 6, kDontFragment);
    out[8] = path.hop_limit;
    out[9] = kUdpProtocol;
    store_be16(out + 10, 0);
    store_be32(out + 12, path.source.ipv4());
    store_be32(out + 16, path.destination.ipv4());
    return kIpv4HeaderSize;
  }
  store_be32(out, 6U << 28 | std::uint32_t{path.traffic_class} << 20 | (path.flow_label & 0xfffff));
  store_be16(out + 4, udp_size);
  out[6] = kUdpProtocol;
  out[7] = path.hop_limit;
  store_unaligned(out + 8, path.source);
  store_unaligned(out + 24, path.destination);
  return kIpv6HeaderSize;
}

RoutingHeader make_routing_header(const Path& path, std::size_t datagram_size) {
  RoutingHeader header{};
  if (path.destination.is_ipv4()) {
    std::uint8_t* ipv4 = &header[kIpv6HeaderSize - kIpv4HeaderSize];
    write_ip_header(path, datagram_size, 0, ipv4);
    store_be16(ipv4 + 10, ipv4_checksum(ipv4));
  } else {
    write_ip_header(path, datagram_size, 0, header.data());
  }
  return header;
}

std::optional<Path> parse_routing_header(const RoutingHeader& header) {
  // Hardware leaves rubbish before an IPv4 header, so only the checksum tells the forms apart.
  const std::uint8_t* ipv4 = &header[kIpv6HeaderSize - kIpv4HeaderSize];
  if (ipv4[0] == kIpv4WithoutOptions && ipv4_checksum(ipv4) == 0) {
    return Path{.source = Gid::from_ipv4(load_be32(ipv4 + 12)),
                .destination = Gid::from_ipv4(load_be32(ipv4 + 16)),
                .traffic_class = ipv4[1],
                .hop_limit = ipv4[8]};
  }
  const std::uint32_t first = load_be32(header.data());
  if (first >> 28 != 6) return std::nullopt;
  return Path{.source = Gid::from_bytes(&header[8]),
              .destination = Gid::from_bytes(&header[24]),
              .flow_label = first & 0xfffff,
              .traffic_class = static_cast<std::uint8_t>(first >> 20),
              .hop_limit = header[7]};
}

}  // namespace softhca::wire
