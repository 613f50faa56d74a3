#include "core/device/infiniband_path.hpp"

#include "core/wire/infiniband.hpp"

namespace softhca::adapter {
namespace {

namespace infiniband = wire::infiniband;

Result<Gid> destination_of_lid(infiniband::Lid lid, const Gid& own) {
  if (lid == 0) return bad_value("dlid", 0, "give the LID that ibv_query_port gave the peer");
  if (lid >= infiniband::kFirstMulticastLid) {
    return bad_value("dlid", lid, "a multicast LID needs is_global, and the group's GID as dgid");
  }
  if (lid > infiniband::kLastLid) return bad_value("dlid", lid, "no port has a LID above 32768");
  return infiniband::address_of(lid, own);
}

}  // namespace

Result<ibv_ah_attr> carried_over_ip(ibv_ah_attr address, const std::optional<Gid>& port_address) {
  constexpr std::uint8_t kLastServiceLevel = 15;
  SOFTHCA_TRY(check_limit("sl", address.sl, kLastServiceLevel));
  ibv_global_route& route = address.grh;
  if (address.is_global == 0) route = {};

  auto routing = infiniband::Routing::kAddresses;
  if (route.sgid_index == 0) {
    if (!port_address || !port_address->is_ipv4()) {
      return bad_value("port_num", address.port_num,
                       "that port has no LID, as its interface has no IPv4 address");
    }
    route.sgid_index = infiniband::kAddressIndex;
    routing = address.is_global != 0 ? infiniband::Routing::kPortGids : infiniband::Routing::kNone;
  }

  Gid destination = Gid::from_bytes(route.dgid.raw);
  if (address.is_global == 0) {
    const Result<Gid> named = destination_of_lid(address.dlid, *port_address);
    SOFTHCA_TRY(named);
    destination = *named;
  } else if (destination.is_multicast()) {
    destination = infiniband::carrier_of(destination);
  } else if (const auto named = infiniband::address_in(destination)) {
    destination = *named;
  } else if (routing == infiniband::Routing::kPortGids && !destination.is_ipv4()) {
    return bad_value("dgid", 0, "give GID 0 of the peer's InfiniBand port, or clear is_global");
  }

  route.dgid = load_unaligned<ibv_gid>(&destination);
  route.traffic_class = infiniband::traffic_class_for(routing, address.sl);
  address.is_global = 1;
  return address;
}

}  // namespace softhca::adapter
