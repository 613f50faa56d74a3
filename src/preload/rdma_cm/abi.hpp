// Conversions between the structures of rdma/rdma_user_cm.h and those of the cm layer.
#pragma once

#include <netinet/in.h>
// The kernel's headers define the IPv6 types unless the C library's came first.
#include <rdma/rdma_user_cm.h>

#include "core/cm/addressing.hpp"
#include "core/cm/channel.hpp"

namespace softhca::preload {

/// `address` is the space that the command has for a sockaddr.
Result<cm::Endpoint> endpoint_from(Bytes address);
/// The port of a wildcard in the AF_IB family. Empty for any other address.
std::optional<std::uint16_t> port_of_infiniband_wildcard(Bytes address);

cm::Parameters parameters_from(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
/// The primary path among the records that a program gives to RDMA_OPTION_IB_PATH.
Result<cm::Path> path_from(Bytes records);

rdma_ucm_event_resp to_abi(const cm::Event& event);
ib_uverbs_qp_attr to_abi(const cm::QpAttributes& attributes);
ib_path_rec_data to_path_record(const cm::Addressing& id);

rdma_ucm_query_route_resp describe_route(const cm::Addressing& id, std::uint32_t device_index);
rdma_ucm_query_addr_resp describe_addresses(const cm::Addressing& id, std::uint32_t device_index);
rdma_ucm_query_addr_resp describe_gids(const cm::Addressing& id, std::uint32_t device_index);

}  // namespace softhca::preload
