#include "core/wire/infiniband.hpp"

#include <algorithm>

#include "core/base/mix.hpp"

namespace softhca::wire::infiniband {
namespace {

constexpr std::uint32_t kLidMask = kLastLid - 1;
constexpr std::uint64_t kDefaultSubnetPrefix = 0xfe80'0000'0000'0000;
/// The upper half of a port's GUID. It is locally administered.
constexpr std::uint32_t kGuidPrefix = 0x0253'4800;
constexpr int kServiceLevelShift = 2;
constexpr int kRoutingShift = 6;

Routing routing_of(const Path& path) {
  return std::min(static_cast<Routing>(path.traffic_class >> kRoutingShift), Routing::kNone);
}

/// RFC 4391, section 4, in the default partition.
Gid ipoib_group(const Gid& ipv4_group) {
  Gid group;
  store_be64(group.bytes.data(), 0xff12'401b'ffff'0000);
  store_be32(&group.bytes[Gid::kIpv4Offset], ipv4_group.ipv4() & 0x0fff'ffff);
  return group;
}

}  // namespace

Lid lid_of(const Gid& address) {
  const std::uint32_t low_bits = address.ipv4() & kLidMask;
  return low_bits != 0 ? low_bits : kLastLid;
}

Gid address_of(Lid lid, const Gid& own) {
  const std::uint32_t lowest = own.ipv4() - kLastLid / 2;
  return Gid::from_ipv4(lowest + ((lid - lowest) & kLidMask));
}

Gid port_gid(const Gid& address) {
  Gid gid;
  store_be64(gid.bytes.data(), kDefaultSubnetPrefix);
  store_be64(&gid.bytes[8], std::uint64_t{kGuidPrefix} << 32 | address.ipv4());
  return gid;
}

std::optional<Gid> address_in(const Gid& gid) {
  const Gid address = Gid::from_ipv4(gid.ipv4());
  return port_gid(address) == gid ? std::optional{address} : std::nullopt;
}

Gid carrier_of(const Gid& group) {
  if (group.is_ipv4()) return group;
  // 239.0.0.0/8 is the range for an organisation's own use.
  const std::uint64_t hash = mix(mix(load_be64(group.bytes.data())) ^ load_be64(&group.bytes[8]));
  return Gid::from_ipv4(0xef00'0000 | (hash & 0xff'ffff));
}

Lid multicast_lid_of(const Gid& group) {
  // 0xffff is the permissive LID.
  return kFirstMulticastLid + carrier_of(group).ipv4() % (0xffff - kFirstMulticastLid);
}

std::uint8_t traffic_class_for(Routing routing, std::uint8_t service_level) {
  return static_cast<int>(routing) << kRoutingShift | (service_level & 0xf) << kServiceLevelShift;
}

ibv_ah_attr as_over_ipoib(ibv_ah_attr by_address, const Gid& source, const Gid& port_address) {
  const Gid destination = Gid::from_bytes(by_address.grh.dgid.raw);
  if (destination.is_multicast()) {
    const Gid group = destination.is_ipv4() ? ipoib_group(destination) : destination;
    by_address.grh.dgid = load_unaligned<ibv_gid>(&group);
    by_address.grh.sgid_index = 0;
    by_address.dlid = multicast_lid_of(group);
    return by_address;
  }
  by_address.dlid = lid_of(destination);
  if (source == port_address && address_of(by_address.dlid, source) == destination) {
    by_address.grh = {};
    by_address.is_global = 0;
  }
  return by_address;
}

void Receiver::remove_group(const Gid& group) {
  const auto [first, last] = groups_.equal_range(carrier_of(group));
  const auto found = std::find_if(first, last, [&](const auto& it) { return it.second == group; });
  if (found != last) groups_.erase(found);
}

RoutingHeader Receiver::routing_header(const Path& path, std::size_t datagram_size) const {
  constexpr std::uint8_t kTransportHeaderFollows = 0x1b;
  RoutingHeader header{};
  if (!has_routing_header(path)) return header;
  const auto shown = [&](const Gid& address) {
    if (const auto group = groups_.find(address); group != groups_.end()) return group->second;
    return routing_of(path) == Routing::kPortGids ? port_gid(address) : address;
  };
  store_be32(header.data(), 6U << 28 | (path.flow_label & 0xfffff));
  store_be16(&header[4], datagram_size);
  header[6] = kTransportHeaderFollows;
  header[7] = path.hop_limit;
  store_unaligned(&header[8], shown(path.source));
  store_unaligned(&header[24], shown(path.destination));
  return header;
}

void Receiver::describe_sender(const Path& path, ibv_wc& completion) {
  completion.slid = lid_of(path.source);
  completion.sl = path.traffic_class >> kServiceLevelShift & 0xf;
}

bool Receiver::has_routing_header(const Path& path) { return routing_of(path) != Routing::kNone; }

}  // namespace softhca::wire::infiniband
