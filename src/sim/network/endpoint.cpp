#include "sim/network/endpoint.hpp"

#include "core/transport/qp_transitions.hpp"

namespace softhca::sim {

Endpoint::Endpoint(Host& host, const Config& config)
    : host_{host},
      config_{config},
      sends_{config.capacities.max_send_wr, false, *this},
      receives_{config.capacities.max_recv_wr, false, *this},
      qp_{host.shard(),
          {.number = host.new_qp_number(),
           .type = config.type,
           .domain = host.domain(),
           .capacities = config.capacities,
           .send_completions = &sends_,
           .receive_completions = &receives_,
           .congestion = &host.congestion(),
           .algorithm = config.algorithm},
          *this} {}

wire::Path Endpoint::path_to(const Endpoint& peer) const {
  return {address_of(host_.index()), address_of(peer.host_.index()), config_.flow_label};
}

Result<> Endpoint::connect(const Endpoint& peer) {
  transport::QueuePair::Change change{
      .attributes = {.path_mtu = config_.mtu,
                     .qkey = config_.queue_key,
                     .rq_psn = peer.config_.first_psn.value(),
                     .sq_psn = config_.first_psn.value(),
                     .dest_qp_num = peer.qp_.number().value(),
                     .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                        IBV_ACCESS_REMOTE_ATOMIC,
                     .max_rd_atomic = config_.read_depth,
                     .max_dest_rd_atomic = config_.read_depth,
                     .min_rnr_timer = config_.rnr_timer,
                     .port_num = 1,
                     .timeout = config_.timeout,
                     .retry_cnt = config_.retry_count,
                     .rnr_retry = config_.rnr_retry},
      .path = path_to(peer),
      .port_mtu = mtu_bytes(config_.mtu)};
  const auto step = [&](ibv_qp_state state) {
    change.attributes.qp_state = state;
    change.mask = transport::mask_to_reach(state, config_.type);
    Result<> result;
    host_.act([&] { result = qp_.modify(change); });
    return result;
  };
  SOFTHCA_TRY(step(IBV_QPS_INIT));
  SOFTHCA_TRY(step(IBV_QPS_RTR));
  return step(IBV_QPS_RTS);
}

Result<> Endpoint::move_to(ibv_qp_state state) {
  Result<> result;
  host_.act([&] { result = qp_.modify({.attributes{.qp_state = state}, .mask = IBV_QP_STATE}); });
  return result;
}

Result<> Endpoint::post(const ibv_send_wr& request) {
  Result<> result;
  host_.act([&] { result = qp_.post_send(request).map([&] { qp_.transmit(); }); });
  return result;
}

Result<> Endpoint::post(const ibv_recv_wr& request) { return qp_.post_receive(request); }

std::optional<ibv_wc> Endpoint::poll(transport::CompletionQueue& queue) {
  if (queue.empty()) return std::nullopt;
  return queue.pop().wc;
}

void Endpoint::notify_once(std::function<void()> handler) {
  handler_ = std::move(handler);
  sends_.arm(false);
}

}  // namespace softhca::sim
