// InfiniBand addresses, carried in RoCEv2 packets. A port's LID and GID follow from its IPv4
// address and lead back to it, so no subnet manager has to hand them out or look them up.
#pragma once

#include <map>

#include "core/base/verbs.hpp"
#include "core/wire/ip_header.hpp"

namespace softhca::wire::infiniband {

using Lid = std::uint16_t;

/// The entry of a port's table that holds the IPv4 address. Entry 0 is shown as its port_gid().
inline constexpr std::uint8_t kAddressIndex = 1;
inline constexpr Lid kLastLid = 0x8000;
inline constexpr Lid kFirstMulticastLid = 0xc000;

/// The low 15 bits of the address. As 0 is no LID, kLastLid stands for it.
Lid lid_of(const Gid& address);
/// Of the IPv4 addresses that have the LID, the nearest to `own`.
Gid address_of(Lid lid, const Gid& own);

/// The default subnet prefix, and a GUID that ends in the IPv4 address.
Gid port_gid(const Gid& address);
/// The reverse. Nothing for any other GID.
std::optional<Gid> address_in(const Gid& gid);

/// The IPv4 group whose packets carry those of a multicast GID.
Gid carrier_of(const Gid& group);
Lid multicast_lid_of(const Gid& group);

/// What a packet's global routing header (GRH) holds.
enum class Routing : std::uint8_t { kAddresses, kPortGids, kNone };

/// An IPv4 header has no other room for these two, so they take the place of its DSCP.
std::uint8_t traffic_class_for(Routing routing, std::uint8_t service_level);

/// Turns the RoCE form of a path from `source` into the one that rdma_cm gives over IPoIB: a LID
/// alone, or for a group its multicast GID and LID. A path that a LID cannot name, such as one over
/// IPv6 or the loopback, keeps its IP addresses as GIDs, and gains the LID.
ibv_ah_attr as_over_ipoib(ibv_ah_attr by_address, const Gid& source, const Gid& port_address);

/// Shows the packets that reach a shard as an InfiniBand port would.
class Receiver {
 public:
  /// Once for each QP that attaches to the group, and that detaches.
  void add_group(const Gid& group) { groups_.emplace(carrier_of(group), group); }
  void remove_group(const Gid& group);

  /// Zeros if the sender gave none.
  RoutingHeader routing_header(const Path& path, std::size_t datagram_size) const;

  /// Sets `slid` and `sl`.
  static void describe_sender(const Path& path, ibv_wc& completion);
  static bool has_routing_header(const Path& path);

 private:
  /// By their carriers.
  std::multimap<Gid, Gid> groups_;
};

}  // namespace softhca::wire::infiniband
