#include "core/cm/negotiation.hpp"

#include <algorithm>
#include <cerrno>

#include <fmt/format.h>

namespace softhca::cm {
namespace {

/// About four seconds, and fifteen more tries.
constexpr std::uint8_t kResponseTimeout = 20;
constexpr std::uint8_t kMaxCmRetries = 15;
constexpr std::uint8_t kMaxQpRetries = 7;

Result<> put_private_data(MutableBytes area, const Parameters& parameters) {
  if (parameters.private_data.size() > area.size()) {
    return refuse(EINVAL, fmt::format("{} bytes of private data do not fit; the limit here is {}",
                                      parameters.private_data.size(), area.size()));
  }
  std::ranges::copy(parameters.private_data, area.begin());
  return {};
}

Result<> put_request_data(MutableBytes area, const Path& path, const Parameters& parameters) {
  const wire::CmIpHeader header{path.local.address, path.remote.address, path.local.port};
  header.write(area.first<wire::CmIpHeader::kSize>());
  return put_private_data(area.subspan(wire::CmIpHeader::kSize), parameters);
}

std::vector<std::uint8_t> to_vector(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

/// The READs and atomics that may be outstanding, from this side's point of view.
struct Depths {
  std::uint8_t incoming;
  std::uint8_t outgoing;
};

Depths depths_of(const Connection& connection) {
  const wire::Rep* rep = connection.reply();
  const wire::Req& req = *connection.request();
  const Depths of_passive = rep != nullptr ? Depths{rep->responder_resources, rep->initiator_depth}
                                           : Depths{req.initiator_depth, req.responder_resources};
  return connection.is_active() ? Depths{of_passive.outgoing, of_passive.incoming} : of_passive;
}

QpAttributes to_init(const Connection& connection, std::uint8_t port) {
  QpAttributes init = unconnected_attributes(IBV_QPT_RC, port);
  init.values.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (depths_of(connection).incoming != 0) {
    init.values.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  }
  return init;
}

QpAttributes to_ready_to_receive(const Connection& connection, ibv_qp_type type,
                                 const ibv_ah_attr& address, Psn starting_psn) {
  QpAttributes rtr{
      .values = {.qp_state = IBV_QPS_RTR,
                 .path_mtu = static_cast<ibv_mtu>(connection.request()->mtu),
                 .rq_psn = starting_psn.value(),
                 .dest_qp_num = connection.remote_qpn().value(),
                 .ah_attr = address},
      .mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
  if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {
    rtr.values.max_dest_rd_atomic = depths_of(connection).incoming;
    rtr.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  return rtr;
}

QpAttributes to_ready_to_send(const Connection& connection, ibv_qp_type type) {
  const wire::Req& req = *connection.request();
  const wire::Rep* peers_rep = connection.is_active() ? connection.reply() : nullptr;
  const Psn first = peers_rep != nullptr ? peers_rep->starting_psn : req.starting_psn;
  QpAttributes rts{.values = {.qp_state = IBV_QPS_RTS, .sq_psn = first.value()},
                   .mask = IBV_QP_STATE | IBV_QP_SQ_PSN};
  if (type == IBV_QPT_UC) return rts;

  rts.values.timeout = connection.ack_timeout();
  rts.mask |= IBV_QP_TIMEOUT;
  if (type == IBV_QPT_XRC_RECV) return rts;

  rts.values.retry_cnt = req.retry_count;
  rts.values.rnr_retry = peers_rep != nullptr ? peers_rep->rnr_retry_count : req.rnr_retry_count;
  rts.values.max_rd_atomic = depths_of(connection).outgoing;
  rts.mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  return rts;
}

}  // namespace

Result<wire::Req> make_req(const Path& path, wire::PortSpace space, ibv_qp_type type,
                           const Parameters& parameters, Psn starting_psn, std::uint64_t guid) {
  wire::Req req{.service_id = wire::CmService{space, path.remote.port}.id(),
                .guid = guid,
                .qpn = parameters.qpn,
                .starting_psn = starting_psn,
                .responder_resources = parameters.responder_resources,
                .initiator_depth = parameters.initiator_depth,
                .flow_control = parameters.flow_control,
                .srq = parameters.srq,
                .retry_count = std::min(parameters.retry_count, kMaxQpRetries),
                .rnr_retry_count = std::min(parameters.rnr_retry_count, kMaxQpRetries),
                .remote_response_timeout = kResponseTimeout,
                .local_response_timeout = kResponseTimeout,
                .max_cm_retries = kMaxCmRetries,
                .mtu = static_cast<std::uint8_t>(path.mtu),
                .flow_label = path.flow_label,
                .traffic_class = path.traffic_class,
                .hop_limit = path.hop_limit,
                .ece = parameters.ece};
  if (type == IBV_QPT_UC) {
    req.transport = wire::CmTransport::kUc;
  } else if (type == IBV_QPT_XRC_SEND) {
    req.transport = wire::CmTransport::kExtended;
    req.extended_transport = wire::Req::kExtendedXrc;
  } else if (type != IBV_QPT_RC) {
    return refuse(EINVAL, "only RC, UC, UD and XRC send QPs can connect");
  }
  return put_request_data(req.private_data, path, parameters).map([&] { return req; });
}

Result<wire::SidrReq> make_sidr_req(const Path& path, wire::PortSpace space,
                                    const Parameters& parameters) {
  wire::SidrReq request{.service_id = wire::CmService{space, path.remote.port}.id()};
  return put_request_data(request.private_data, path, parameters).map([&] { return request; });
}

Result<wire::Rep> make_rep(const Parameters& parameters, Psn starting_psn, std::uint64_t guid) {
  wire::Rep rep{.guid = guid,
                .qpn = parameters.qpn,
                .starting_psn = starting_psn,
                .responder_resources = parameters.responder_resources,
                .initiator_depth = parameters.initiator_depth,
                .flow_control = parameters.flow_control,
                .srq = parameters.srq,
                .rnr_retry_count = std::min(parameters.rnr_retry_count, kMaxQpRetries),
                .ece = parameters.ece};
  return put_private_data(rep.private_data, parameters).map([&] { return rep; });
}

Result<wire::SidrRep> make_sidr_rep(wire::SidrStatus status, const Parameters& parameters) {
  wire::SidrRep reply{.status = status};
  if (status == wire::SidrStatus::kSuccess) {
    reply.qpn = parameters.qpn;
    reply.qkey = parameters.qkey != 0 ? parameters.qkey : kDatagramQkey;
    reply.ece = parameters.ece;
  }
  return put_private_data(reply.private_data, parameters).map([&] { return reply; });
}

Parameters parameters_of(const wire::Req& req) {
  return {.qpn = req.qpn,
          .responder_resources = req.initiator_depth,
          .initiator_depth = req.responder_resources,
          .retry_count = req.retry_count,
          .rnr_retry_count = req.rnr_retry_count,
          .flow_control = req.flow_control,
          .srq = req.srq,
          .ece = req.ece,
          .private_data = to_vector(Bytes{req.private_data}.subspan(wire::CmIpHeader::kSize))};
}

Parameters parameters_of(const wire::SidrReq& request) {
  return {.private_data = to_vector(Bytes{request.private_data}.subspan(wire::CmIpHeader::kSize))};
}

Parameters parameters_of(const wire::Rep& rep) {
  return {.qpn = std::max(rep.qpn, rep.xrc_qpn),
          .responder_resources = rep.initiator_depth,
          .initiator_depth = rep.responder_resources,
          .rnr_retry_count = rep.rnr_retry_count,
          .flow_control = rep.flow_control,
          .srq = rep.srq,
          .ece = rep.ece,
          .private_data = to_vector(rep.private_data)};
}

Parameters parameters_of(const wire::SidrRep& reply) {
  return {.qpn = reply.qpn,
          .qkey = reply.qkey,
          .ece = reply.ece,
          .private_data = to_vector(reply.private_data)};
}

Parameters parameters_of(const wire::Rej& rej) {
  return {.private_data = to_vector(rej.private_data)};
}

std::optional<ibv_qp_type> qp_type_of(const wire::Req& req) {
  if (req.transport == wire::CmTransport::kRc) return IBV_QPT_RC;
  if (req.transport == wire::CmTransport::kUc) return IBV_QPT_UC;
  if (req.transport == wire::CmTransport::kExtended &&
      req.extended_transport == wire::Req::kExtendedXrc) {
    return IBV_QPT_XRC_RECV;
  }
  return std::nullopt;
}

QpAttributes unconnected_attributes(ibv_qp_type type, std::uint8_t port) {
  const bool is_datagram = type == IBV_QPT_UD;
  return {.values = {.qp_state = IBV_QPS_INIT,
                     .qkey = is_datagram ? kDatagramQkey : 0,
                     .port_num = port},
          .mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                  (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)};
}

Result<QpAttributes> connected_attributes(const Connection& connection, ibv_qp_type type,
                                          ibv_qp_state state, const ibv_ah_attr& address,
                                          Psn starting_psn) {
  if (connection.state() == State::kIdle || connection.state() > State::kEstablished) {
    return refuse(EINVAL, "the connection has ended: " + connection.history().to_string());
  }
  if (state == IBV_QPS_INIT) return to_init(connection, address.port_num);
  if (connection.is_active() && connection.reply() == nullptr) {
    return refuse(EINVAL, "the peer has not replied yet, so the QP can go no further than INIT");
  }
  if (state == IBV_QPS_RTR) return to_ready_to_receive(connection, type, address, starting_psn);
  if (state == IBV_QPS_RTS) return to_ready_to_send(connection, type);
  return refuse(EINVAL, "rdma_cm has attributes only for INIT, RTR and RTS");
}

}  // namespace softhca::cm
