// What the two sides tell each other, and the QP attributes that follow from it.
#pragma once

#include <infiniband/verbs.h>

#include "core/cm/channel.hpp"
#include "core/cm/connection.hpp"
#include "core/cm/environment.hpp"

namespace softhca::cm {

/// The Q_Key of every datagram QP that rdma_cm sets up.
inline constexpr std::uint32_t kDatagramQkey = 0x01234567;

/// The way from one end of a connection to the other.
struct Path {
  Endpoint local;
  Endpoint remote;
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 64;
  std::uint8_t packet_lifetime = kDefaultPacketLifetime;
};

struct QpAttributes {
  ibv_qp_attr values{};
  int mask = 0;
};

// These fail if the private data does not fit. `guid` is that of the sender's device.
Result<wire::Req> make_req(const Path& path, wire::PortSpace space, ibv_qp_type type,
                           const Parameters& parameters, Psn starting_psn, std::uint64_t guid);
Result<wire::SidrReq> make_sidr_req(const Path& path, wire::PortSpace space,
                                    const Parameters& parameters);
Result<wire::Rep> make_rep(const Parameters& parameters, Psn starting_psn, std::uint64_t guid);
Result<wire::SidrRep> make_sidr_rep(wire::SidrStatus status, const Parameters& parameters);

// What an event reports of the peer's message.
Parameters parameters_of(const wire::Req& req);
Parameters parameters_of(const wire::SidrReq& request);
Parameters parameters_of(const wire::Rep& rep);
Parameters parameters_of(const wire::SidrRep& reply);
Parameters parameters_of(const wire::Rej& rej);

/// The type of QP that the receiver of `req` needs. Empty if verbs has no such type.
std::optional<ibv_qp_type> qp_type_of(const wire::Req& req);

/// What takes a datagram QP, or one that has no peer yet, to INIT.
QpAttributes unconnected_attributes(ibv_qp_type type, std::uint8_t port);

/// What takes the QP of `connection` to `state`. `starting_psn` is the one that this side sends.
Result<QpAttributes> connected_attributes(const Connection& connection, ibv_qp_type type,
                                          ibv_qp_state state, const ibv_ah_attr& address,
                                          Psn starting_psn);

}  // namespace softhca::cm
