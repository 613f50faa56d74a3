#include "core/transport/queue_pair.hpp"

#include "core/transport/qp_transitions.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

wire::Service service_of(ibv_qp_type type) {
  if (type == IBV_QPT_UD) return wire::Service::kUd;
  if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) return wire::Service::kXrc;
  return type == IBV_QPT_UC ? wire::Service::kUc : wire::Service::kRc;
}

std::unique_ptr<ReceiveQueue> make_own_receives(const QueuePair::Config& config,
                                                Listener& listener) {
  if (config.shared_receives != nullptr) return nullptr;
  return std::make_unique<ReceiveQueue>(config.capacities.max_recv_wr,
                                        config.capacities.max_recv_sge, config.domain, listener);
}

std::unique_ptr<XrcRouter> make_router(Shard& shard, const QueuePair::Config& config) {
  if (config.type != IBV_QPT_XRC_RECV) return nullptr;
  return std::make_unique<XrcRouter>(shard, config.number, config.xrc_domain, config.xrc_courier);
}

}  // namespace

QueuePair::QueuePair(Shard& shard, const Config& config, Listener& listener)
    : shard_{shard},
      listener_{listener},
      type_{config.type},
      connection_{.service = service_of(config.type), .self = {config.domain, config.number}},
      attributes_{.cap = config.capacities},
      own_receives_{make_own_receives(config, listener)},
      requester_{
          *this,
          SendQueue{config.type, config.capacities, config.signals_all, config.missing_opcodes},
          *config.send_completions},
      responder_{*this,
                 {own_receives_ ? own_receives_.get() : config.shared_receives,
                  config.receive_completions, connection_.self},
                 own_receives_ != nullptr,
                 make_router(shard, config)},
      algorithm_{config.algorithm},
      congestion_{config.congestion} {
  config.send_completions->users().insert(this);
  config.receive_completions->users().insert(this);
  shard.add(*this);
}

QueuePair::~QueuePair() {
  reset();
  shard_.remove(*this);
  requester_.completions().users().erase(this);
  responder_.target().completions->users().erase(this);
}

ibv_qp_attr QueuePair::query() const {
  ibv_qp_attr attributes = attributes_;
  attributes.cur_qp_state = state();
  if (state() >= IBV_QPS_RTR) attributes.rq_psn = responder_.expected_psn().value();
  if (state() >= IBV_QPS_RTS) attributes.sq_psn = requester_.next_psn().value();
  return attributes;
}

CongestionStatus QueuePair::congestion_status() const {
  CongestionStatus status = governor_ ? governor_->status() : CongestionStatus{};
  status.algorithm = algorithm_;
  return status;
}

Duration QueuePair::ack_timeout() const {
  // The peer is a process that has to be scheduled. Hardware has a floor too, and a higher one.
  constexpr Duration kShortest = 16ms;
  return shard_.scale(std::max(decode_timeout(attributes_.timeout), kShortest));
}

// ---- The state machine ----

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
  merge_attributes(wanted, change.mask, attributes_);
  enter(to, change);
  return {};
}

void QueuePair::enter(ibv_qp_state to, const Change& change) {
  if (to == IBV_QPS_RESET) return reset();
  if (to == IBV_QPS_ERR) return enter_error();
  const ibv_qp_state from = std::exchange(attributes_.qp_state, to);

  if (to == IBV_QPS_RTR) {
    connection_.mtu = type_ == IBV_QPT_UD ? change.port_mtu : mtu_bytes(attributes_.path_mtu);
    responder_.connect(Psn{attributes_.rq_psn});
  }
  if ((change.mask & IBV_QP_AV) != 0) {
    // The requester's window must leave the old link before that is let go.
    const std::shared_ptr<Link> old_link = connection_.link;
    address_to(change.path, Qpn{attributes_.dest_qp_num});
    if (to == IBV_QPS_SQD) requester_.connect(requester_.next_psn());
    responder_.transmit();
  }
  if ((change.mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0) {
    responder_.set_reply_depth(attributes_.max_dest_rd_atomic);
  }

  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    attributes_.en_sqd_async_notify = (change.mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 &&
                                      change.attributes.en_sqd_async_notify != 0;
    attributes_.sq_draining = 1;
    if (requester_.is_drained()) on_drained();
  } else if (to == IBV_QPS_RTS) {
    if (from == IBV_QPS_RTR) requester_.connect(Psn{attributes_.sq_psn});
    attributes_.sq_draining = 0;
    first_cause_.reset();
    has_reported_flush_ = false;
    transmit();
  }
}

void QueuePair::address_to(const wire::Path& path, Qpn peer_qp) {
  wire::Path wanted = path;
  wanted.set_ecn(connection_.path.ecn());
  if (connection_.link && peer_qp == connection_.peer_qp && wanted == connection_.path) return;
  link_hook_.unlink();
  connection_.link = shard_.environment().link_to(path, peer_qp);
  connection_.path = path;
  connection_.peer_qp = peer_qp;

  // A datagram QP has one rate for all its destinations.
  const bool is_lossy = connection_.link->is_lossy();
  if (type_ != IBV_QPT_UD) governor_.reset();
  if (is_lossy && !governor_) make_governor();
  connection_.governor = is_lossy ? governor_.get() : nullptr;
  const bool uses_marks = is_lossy && governor_->controller().uses_marks();
  connection_.path.set_ecn(uses_marks ? wire::Ecn::kCapable : wire::Ecn::kNotCapable);
}

void QueuePair::relink() {
  if (!connection_.link || state() == IBV_QPS_ERR) return;
  const std::shared_ptr<Link> old_link = std::move(connection_.link);
  const std::optional<std::uint32_t> in_flight = requester_.leave_link();
  address_to(wire::Path{connection_.path}, connection_.peer_qp);
  if (in_flight) requester_.join_link(*in_flight);
  resume();
}

void QueuePair::make_governor() {
  const bool has_window = connection_.is_reliable() && connection_.link->is_lossy();
  const std::uint32_t capacity =
      has_window ? SendWindow::capacity_of(*connection_.link, connection_.mtu) : 0;
  auto controller = congestion_->make_controller(algorithm_, connection_.path.destination,
                                                 connection_.mtu, capacity);
  governor_ = std::make_unique<Governor>(shard_, congestion_->parameters(), std::move(controller),
                                         [this] { resume_paced(); });
}

void QueuePair::on_drained() {
  if (std::exchange(attributes_.sq_draining, 0) != 0 && attributes_.en_sqd_async_notify != 0) {
    listener_.on_async_event(IBV_EVENT_SQ_DRAINED);
  }
}

void QueuePair::fail(const Cause& cause, std::optional<ibv_event_type> event) {
  if (state() == IBV_QPS_ERR) return;
  first_cause_ = cause.number();
  if (event) listener_.on_async_event(*event);
  enter_error();
}

void QueuePair::report_and_fail(const Cause& cause, std::optional<ibv_event_type> event) {
  if (state() == IBV_QPS_ERR) return;
  report({.event = event.value_or(IBV_EVENT_DEVICE_FATAL), .cause = cause});
  fail(cause, event);
}

/// On an unreliable service a failed send stops only the send queue.
void QueuePair::fail_sending(const Cause& cause) {
  if (connection_.is_reliable()) return fail(cause);
  first_cause_ = cause.number();
  attributes_.qp_state = IBV_QPS_SQE;
  requester_.flush();
}

void QueuePair::enter_error() {
  if (std::exchange(attributes_.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  attributes_.sq_draining = 0;
  requester_.flush();
  responder_.flush();
  link_hook_.unlink();
  if (!own_receives_) listener_.on_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void QueuePair::reset() {
  requester_.completions().purge(number());
  responder_.target().completions->purge(number());
  requester_.reset();
  responder_.reset();
  link_hook_.unlink();
  overrun_hook_.unlink();
  governor_.reset();
  connection_ = {.service = connection_.service, .self = connection_.self};
  attributes_ = {.cap = attributes_.cap};
  first_cause_.reset();
  has_reported_flush_ = has_heard_from_peer_ = false;
}

// ---- Work ----

[[gnu::noinline]] void QueuePair::transmit() {
  if (state() > IBV_QPS_SQD) [[unlikely]]
    return requester_.flush();
  // Queue pairs take turns on a full link. A datagram QP's next link is not known yet.
  if (type_ != IBV_QPT_UD && connection_.link->has_waiters()) [[unlikely]] {
    return shard_.wait_for_link(*this);
  }
  requester_.transmit();
}

void QueuePair::resume() {
  responder_.transmit();
  if ((state() == IBV_QPS_RTS || state() == IBV_QPS_SQD) && requester_.resend_missing()) {
    requester_.transmit();
  }
}

void QueuePair::resume_paced() {
  // Requests and replies share one rate, so they take turns to go first.
  is_requesters_turn_ = !is_requesters_turn_;
  if (!is_requesters_turn_) responder_.transmit();
  if ((state() == IBV_QPS_RTS || state() == IBV_QPS_SQD) && requester_.resend_missing()) transmit();
  responder_.transmit();
}

[[gnu::hot, gnu::flatten]] Result<> QueuePair::post_receive(const ibv_recv_wr& wr) {
  if (!own_receives_) [[unlikely]] {
    return bad_value("the QP", number().value(), "it takes its receives from an SRQ");
  }
  if (state() == IBV_QPS_RESET) [[unlikely]] {
    return refuse(EINVAL, refusal::WrongState{"take receive requests", state()});
  }
  SOFTHCA_TRY(own_receives_->post(wr));
  if (state() == IBV_QPS_ERR) [[unlikely]]
    responder_.flush();
  return {};
}

bool QueuePair::receive(const Arrival& packet) {
  if (state() < IBV_QPS_RTR || state() == IBV_QPS_ERR) return false;
  if (type_ != IBV_QPT_UD && !is_from_peer(packet)) return false;
  // Even on a lossless link, a peer's fault rule may mark packets, and wants to hear of them.
  if (packet.path->ecn() == wire::Ecn::kMarked && !governor_) [[unlikely]]
    make_governor();
  if (governor_) return receive_governed(packet);
  if (!accepts(packet)) return false;
  if (packet.header.opcode.is_request()) {
    note_first_request();
    responder_.receive(packet);
  } else {
    requester_.receive(packet);
  }
  return true;
}

inline bool QueuePair::accepts(const Arrival& packet) const {
  const wire::Opcode opcode = packet.header.opcode;
  if (opcode.service() != connection_.service && opcode != wire::kExplanation) return false;
  return opcode.is_request() || (state() != IBV_QPS_RTR && connection_.is_reliable());
}

inline void QueuePair::note_first_request() {
  if (state() == IBV_QPS_RTR && type_ != IBV_QPT_UD && !std::exchange(has_heard_from_peer_, true)) {
    listener_.on_async_event(IBV_EVENT_COMM_EST);
  }
}

bool QueuePair::receive_governed(const Arrival& packet) {
  const wire::Header& header = packet.header;
  if (header.opcode == wire::kCongestionNotice) {
    governor_->on_notice();
    return true;
  }
  if (!accepts(packet)) return false;

  // Acknowledgements are not paced, so there is no point in telling their sender of a mark.
  const bool is_marked = packet.path->ecn() == wire::Ecn::kMarked &&
                         header.opcode.kind() <= wire::Kind::kReadResponse &&
                         header.dest_qp != kMulticastQpn;
  if (!header.opcode.is_request()) {
    governor_->set_echo(is_marked || (header.signals & wire::kCongestionEcho) != 0);
    requester_.receive(packet);
    requester_.resend_missing();
  } else {
    note_first_request();
    is_marked ? responder_.receive_marked(packet) : responder_.receive(packet);
  }

  if (is_marked && type_ == IBV_QPT_UD) {
    governor_->on_mark({packet.path->destination, packet.path->source}, header.source_qp);
  } else if (is_marked) {
    governor_->on_mark(connection_.path, connection_.peer_qp);
  }
  return true;
}

// ---- Reporting ----

void QueuePair::report(Failure failure) const {
  failure.qp = number();
  const bool is_send = failure.request && failure.request->opcode;
  if (type_ != IBV_QPT_UD || is_send) {
    failure.peer_address = connection_.path.destination;
    failure.peer_qp = connection_.peer_qp;
  }
  shard_.environment().report(failure);
}

std::uint32_t QueuePair::note_flush(const Failure::Request& request) {
  ++shard_.counters()[Counter::kFlushedRequests];
  if (!first_cause_) return cause::FlushedOnRequest::kNumber;
  if (!std::exchange(has_reported_flush_, true)) {
    report({.status = IBV_WC_WR_FLUSH_ERR,
            .cause = cause::FlushedAfterError{*first_cause_},
            .request = request});
  }
  return cause::FlushedAfterError::kNumber;
}

}  // namespace softhca::transport
