#include "sim/network/endpoint.hpp"

#include <bit>

#include "core/transport/qp_transitions.hpp"

namespace softhca::sim {

Endpoint::Endpoint(Host& host, const Config& config)
    : host_{host},
      config_{config},
      sends_{create_cq(config.capacities.max_send_wr)},
      receives_{create_cq(config.capacities.max_recv_wr)} {
  const adapter::command::CreateQp command{.type = config.type,
                                           .domain = host.domain(),
                                           .send_cq = sends_.handle,
                                           .receive_cq = receives_.handle,
                                           .capacities = config.capacities,
                                           .listener = this,
                                           .algorithm = static_cast<unsigned>(config.algorithm)};
  qp_ = host.run(command).value();
}

Endpoint::~Endpoint() {
  (void)host_.run(adapter::command::DestroyQp{qp_.handle});
  for (const auto& cq : {sends_, receives_})
    (void)host_.run(adapter::command::DestroyCq{cq.handle});
}

adapter::Created<adapter::CqObject> Endpoint::create_cq(std::uint32_t capacity) {
  return host_.run(adapter::command::CreateCq{.capacity = capacity, .listener = this}).value();
}

wire::Path Endpoint::path_to(const Endpoint& peer) const {
  return {host_.address(), peer.host_.address(), config_.flow_label};
}

Result<> Endpoint::connect(const Endpoint& peer) {
  ibv_qp_attr attributes{.path_mtu = config_.mtu,
                         .qkey = config_.queue_key,
                         .rq_psn = peer.config_.first_psn.value(),
                         .sq_psn = config_.first_psn.value(),
                         .dest_qp_num = peer.qp().number().value(),
                         .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                            IBV_ACCESS_REMOTE_ATOMIC,
                         .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(peer.host_.address()),
                                             .flow_label = config_.flow_label},
                                     .is_global = 1,
                                     .port_num = 1},
                         .max_rd_atomic = config_.read_depth,
                         .max_dest_rd_atomic = config_.read_depth,
                         .min_rnr_timer = config_.rnr_timer,
                         .port_num = 1,
                         .timeout = config_.timeout,
                         .retry_cnt = config_.retry_count,
                         .rnr_retry = config_.rnr_retry};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = state;
    SOFTHCA_TRY(modify(attributes, transport::mask_to_reach(state, config_.type)));
  }
  return {};
}

Result<> Endpoint::move_to(ibv_qp_state state) { return modify({.qp_state = state}, IBV_QP_STATE); }

Result<> Endpoint::modify(const ibv_qp_attr& attributes, int mask) {
  const adapter::command::ModifyQp command{qp_.handle, qp().state(), attributes, mask};
  Result<> result;
  host_.act([&] { result = host_.run(command); });
  return result;
}

Result<> Endpoint::post(const ibv_send_wr& request) const {
  Result<> result;
  host_.act([&] { result = qp().post_send(request).map([&] { qp().transmit(); }); });
  return result;
}

Result<> Endpoint::post(const ibv_recv_wr& request) const { return qp().post_receive(request); }

std::optional<ibv_wc> Endpoint::poll(transport::CompletionQueue& queue) {
  if (queue.empty()) return std::nullopt;
  return queue.pop().wc;
}

void Endpoint::notify_once(std::function<void()> handler) {
  handler_ = std::move(handler);
  sends_.object->queue.arm(false);
}

}  // namespace softhca::sim
