#pragma once

#include "core/base/gid.hpp"
#include "core/base/verbs.hpp"
#include "core/errors/refusal.hpp"

namespace softhca::adapter {

/// The RoCE form of an address on an InfiniBand port: the IP addresses between which its packets
/// are carried. `port_address` is the entry of the port's table that should be its IPv4 address.
Result<ibv_ah_attr> carried_over_ip(ibv_ah_attr address, const std::optional<Gid>& port_address);

}  // namespace softhca::adapter
