// How a queue pair moves between its states, and gets its link on the way.
#include "core/transport/qp_transitions.hpp"
#include "core/transport/queue_pair.hpp"
#include "core/transport/ring/ring_link.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {

Result<> QueuePair::modify(const Change& change) {
  const ibv_qp_attr& wanted = change.attributes;
  if ((change.mask & IBV_QP_CUR_STATE) != 0 && wanted.cur_qp_state != state()) {
    return bad_value("cur_qp_state", wanted.cur_qp_state, "the QP is in another state");
  }
  const ibv_qp_state to = (change.mask & IBV_QP_STATE) != 0 ? wanted.qp_state : state();
  SOFTHCA_TRY(check_transition(type_, state(), to, change.mask));
  if (state() == IBV_QPS_SQD && to == IBV_QPS_SQD && !requester_.is_drained()) {
    return refuse(EINVAL, refusal::WrongState{"be modified until it has drained", state()});
  }
  requester_.unsettle();
  merge_attributes(wanted, change.mask, context_.attributes);
  context_.counters = &shard_.counters(context_.port());
  enter(to, change);
  return {};
}

void QueuePair::open_or_close_queues() {
  const bool takes_receives = state() != IBV_QPS_RESET && state() != IBV_QPS_ERR;
  open_receives_ = takes_receives ? own_receives_.get() : nullptr;
  requester_.queue().set_open(state() >= IBV_QPS_RTS);
}

void QueuePair::enter(ibv_qp_state to, const Change& change) {
  if (to == IBV_QPS_RESET) return reset();
  if (to == IBV_QPS_ERR) return enter_error();
  const ibv_qp_state from = std::exchange(context_.attributes.qp_state, to);
  open_or_close_queues();

  if (to == IBV_QPS_RTR) {
    cold_.port_mtu = change.port_mtu;
    context_.mtu = type_ == IBV_QPT_UD ? change.port_mtu : mtu_bytes(context_.attributes.path_mtu);
    if (change.cuts_to_port_mtu) context_.mtu = std::min(context_.mtu, change.port_mtu);
    responder_.connect(Psn{context_.attributes.rq_psn});
  }
  if ((change.mask & IBV_QP_AV) != 0) {
    // The requester's window must leave the old link before that is let go.
    const std::shared_ptr<Link> old_link = context_.link;
    address_to(change.path, Qpn{context_.attributes.dest_qp_num});
    if (to == IBV_QPS_SQD) requester_.connect(requester_.next_psn());
    responder_.transmit();
  }
  if ((change.mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0) {
    // mlx5 and rxe round up the depth of their requesters, and count on a responder that does too.
    const std::uint32_t depth = context_.attributes.max_dest_rd_atomic;
    responder_.set_reply_depth(change.rounds_depth_up && depth != 0 ? std::bit_ceil(depth) : depth);
  }

  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    context_.attributes.en_sqd_async_notify = (change.mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 &&
                                              change.attributes.en_sqd_async_notify != 0;
    context_.attributes.sq_draining = 1;
    if (requester_.is_drained()) on_drained();
  } else if (to == IBV_QPS_RTS) {
    if (from == IBV_QPS_RTR) requester_.connect(Psn{context_.attributes.sq_psn});
    context_.attributes.sq_draining = 0;
    cold_.first_cause.reset();
    cold_.has_reported_flush = false;
    transmit();
  }
}

void QueuePair::address_to(const wire::Path& path, Qpn peer_qp) {
  wire::Path wanted = path;
  wanted.set_ecn(context_.path.ecn());
  // A datagram's address handle may name another port, even one that this device lacks.
  wanted.port = context_.port();
  if (context_.link && peer_qp == context_.peer_qp && wanted == context_.path) return;
  hooks_.link.unlink();
  forget_checks();
  std::shared_ptr<Link> link = shard_.environment().link_to(wanted, peer_qp);
  RingLink* ring = context_.is_reliable() ? link->ring() : nullptr;
  if (context_.ring != nullptr && context_.ring != ring) context_.ring->forget(requester_);
  context_.ring = ring;
  context_.is_on_ring = ring == link.get();
  context_.link = std::move(link);
  context_.path = wanted;
  context_.peer_qp = peer_qp;
  const wire::Header usual{.ack_requested = true, .dest_qp = peer_qp, .source_qp = number()};
  context_.header_start = load_unaligned<wire::HeaderStart>(&usual);

  // A datagram QP has one rate for all its destinations.
  const bool is_lossy = context_.link->is_lossy();
  if (type_ != IBV_QPT_UD) congestion_.reset();
  if (is_lossy && !congestion_) make_congestion_state();
  context_.congestion = is_lossy ? congestion_.get() : nullptr;
  const bool uses_marks = is_lossy && congestion_->controller().uses_marks();
  context_.path.set_ecn(uses_marks ? wire::Ecn::kCapable : wire::Ecn::kNotCapable);
  if (ring != nullptr) context_.path_id = ring->id_of(context_.path, context_.mtu);
}

void QueuePair::relink() {
  if (!context_.link || state() == IBV_QPS_ERR) return;
  const std::shared_ptr<Link> old_link = std::move(context_.link);
  requester_.leave_link();
  address_to(wire::Path{context_.path}, context_.peer_qp);
  if (state() >= IBV_QPS_RTS) requester_.join_link();
  resume();
}

void QueuePair::make_congestion_state() {
  const std::uint32_t capacity =
      context_.is_reliable() ? SendWindow::capacity_of(context_.link->account(), context_.mtu) : 0;
  forget_checks();
  congestion::Engine& engine = *cold_.engine;
  congestion_ = std::make_unique<CongestionState>(
      *this, shard_.timers(), engine.parameters(),
      engine.make_controller(cold_.algorithm, context_.path.destination, context_.mtu, capacity));
}

void QueuePair::on_drained() {
  const bool notifies =
      context_.attributes.sq_draining != 0 && context_.attributes.en_sqd_async_notify != 0;
  context_.attributes.sq_draining = 0;
  if (notifies) cold_.listener.on_async_event(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::fail(const Cause& cause, std::optional<ibv_event_type> event) {
  if (state() == IBV_QPS_ERR) return;
  cold_.first_cause = cause.number();
  if (event) cold_.listener.on_async_event(*event);
  enter_error();
}

void QueuePair::report_and_fail(const Cause& cause, std::optional<ibv_event_type> event) {
  if (state() == IBV_QPS_ERR) return;
  report({.event = event.value_or(IBV_EVENT_DEVICE_FATAL), .cause = cause});
  fail(cause, event);
}

void QueuePair::fail_send_completions(const Cause& cause) {
  CompletionQueue& queue = requester_.completions();
  queue.enter_error();
  for (QueuePair* user : queue.users()) {
    if (user->state() != IBV_QPS_RESET) user->report_and_fail(cause, IBV_EVENT_QP_FATAL);
  }
}

void QueuePair::fail_for_overrun() {
  if (state() == IBV_QPS_RESET) return;
  const CompletionQueue& sends = requester_.completions();
  const CompletionQueue& queue = sends.is_overrun() ? sends : *responder_.target().completions;
  report_and_fail(cause::CompletionQueueOverrun{queue.capacity()}, IBV_EVENT_QP_FATAL);
}

/// On an unreliable service a failed send stops only the send queue.
void QueuePair::fail_sending(const Cause& cause) {
  if (context_.is_reliable()) return fail(cause);
  cold_.first_cause = cause.number();
  context_.attributes.qp_state = IBV_QPS_SQE;
  requester_.flush();
}

void QueuePair::enter_error() {
  if (state() == IBV_QPS_ERR) return;
  context_.attributes.qp_state = IBV_QPS_ERR;
  open_or_close_queues();
  context_.attributes.sq_draining = 0;
  forget_checks();
  requester_.flush();
  responder_.flush();
  hooks_.link.unlink();
  if (!own_receives_) cold_.listener.on_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void QueuePair::reset() {
  requester_.completions().purge(number());
  responder_.target().completions->purge(number());
  requester_.reset();
  responder_.reset();
  hooks_.link.unlink();
  cold_.overrun_hook.unlink();
  forget_checks();
  congestion_.reset();
  context_ = {.service = context_.service,
              .self = context_.self,
              .counters = &shard_.counters(),
              .attributes = {.cap = context_.attributes.cap}};
  open_or_close_queues();
  cold_.first_cause.reset();
  cold_.has_reported_flush = cold_.has_heard_from_peer = false;
}

}  // namespace softhca::transport
