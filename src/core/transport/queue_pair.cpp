#include "core/transport/queue_pair.hpp"

#include "core/transport/ring/ring_reader.hpp"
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

std::unique_ptr<AsyncExecutor> make_executor(Shard& shard, const QueuePair::Config& config) {
  if (config.type != IBV_QPT_XRC_RECV) return nullptr;
  return std::make_unique<AsyncExecutor>(shard, config.number, config.xrc_domain,
                                         config.xrc_forwarder);
}

}  // namespace

QueuePair::QueuePair(Shard& shard, const Config& config, Listener& listener)
    : shard_{shard},
      type_{config.type},
      context_{.service = service_of(config.type),
               .self = {config.domain, config.number},
               .counters = &shard.counters(),
               .attributes = {.cap = config.capacities}},
      own_receives_{make_own_receives(config, listener)},
      requester_{*this,
                 SendQueue{config.type, config.capacities, config.signals_all, config.send_rules},
                 *config.send_completions},
      responder_{*this,
                 {own_receives_ ? own_receives_.get() : config.shared_receives,
                  config.receive_completions, context_.self},
                 own_receives_ != nullptr,
                 make_executor(shard, config)},
      cold_{listener, config.congestion, config.algorithm, config.takes_early_posts,
            ListHook{this}} {
  open_or_close_queues();
  try {
    config.send_completions->users().insert(this);
    config.receive_completions->users().insert(this);
    shard.add(*this);
  } catch (const std::bad_alloc&) {
    leave_completion_queues();
    throw;
  }
}

QueuePair::~QueuePair() {
  reset();
  shard_.remove(*this);
  leave_completion_queues();
}

void QueuePair::leave_completion_queues() {
  requester_.completions().users().erase(this);
  responder_.target().completions->users().erase(this);
}

ibv_qp_attr QueuePair::query() const {
  ibv_qp_attr attributes = context_.attributes;
  attributes.cur_qp_state = state();
  if (state() >= IBV_QPS_RTR) attributes.rq_psn = responder_.expected_psn().value();
  if (state() >= IBV_QPS_RTS) attributes.sq_psn = requester_.next_psn().value();
  return attributes;
}

CongestionStatus QueuePair::congestion_status() const {
  CongestionStatus status = congestion_ ? congestion_->status() : CongestionStatus{};
  status.algorithm = cold_.algorithm;
  return status;
}

// ---- Work ----

[[gnu::hot, gnu::noinline]] void QueuePair::transmit() {
  if (state() != IBV_QPS_RTS) [[unlikely]] {
    if (state() > IBV_QPS_SQD) return requester_.flush();
    if (state() < IBV_QPS_RTS) return;
  }
  // Queue pairs take turns on a full link. A datagram QP's next link is not known yet.
  if (type_ != IBV_QPT_UD && context_.link->has_waiters()) [[unlikely]] {
    return shard_.wait_for_link(*this);
  }
  requester_.transmit();
}

void QueuePair::resume() {
  responder_.transmit();
  if (!may_send()) return;
  if (requester_.resend_missing()) requester_.transmit();
}

void QueuePair::resume_paced() {
  // Requests and replies share one rate, so they take turns to go first.
  cold_.is_requesters_turn = !cold_.is_requesters_turn;
  if (!cold_.is_requesters_turn) responder_.transmit();
  const bool has_no_gaps = may_send() && requester_.resend_missing();
  if (has_no_gaps) transmit();
  responder_.transmit();
}

[[gnu::noinline]] Result<> QueuePair::post_send_early(const ibv_send_wr& wr) {
  if (cold_.takes_early_posts) return requester_.queue().post(wr);
  return refuse(EINVAL, refusal::WrongState{"take send requests", state()});
}

Result<> QueuePair::post_receive(const ibv_recv_wr& wr) {
  if (!own_receives_)
    return bad_value("the QP", number().value(), "it takes its receives from an SRQ");
  if (state() == IBV_QPS_RESET && !cold_.takes_early_posts)
    return refuse(EINVAL, refusal::WrongState{"take receive requests", state()});
  SOFTHCA_TRY(own_receives_->post_receive(wr));
  if (state() == IBV_QPS_ERR) responder_.flush();
  return {};
}

QueuePair::Receipt QueuePair::receive(const Arrival& packet) {
  if (state() < IBV_QPS_RTR || state() == IBV_QPS_ERR) return Receipt::kDropped;
  if (type_ != IBV_QPT_UD && !is_from_peer(packet)) return Receipt::kDropped;
  // Even on a lossless link, a peer's fault rule may mark packets, and wants to hear of them.
  if (packet.path->ecn() == wire::Ecn::kMarked && !congestion_) [[unlikely]]
    make_congestion_state();
  if (congestion_) return receive_lossy(packet) ? Receipt::kTaken : Receipt::kDropped;
  if (!accepts(packet)) return Receipt::kDropped;

  const bool is_request = packet.header.opcode.is_request();
  if (is_request) note_first_request();
  admit_route(packet);
  if (const wire::Opcode opcode = packet.header.opcode; has_admitted(packet, opcode))
    return receive_admitted(packet, opcode) ? Receipt::kAcknowledgedByCursor : Receipt::kTaken;
  is_request ? responder_.receive(packet) : requester_.receive(packet);
  return Receipt::kTaken;
}

/// The cursor can stand for an ACK only if that would go straight back to the sender of the packet.
void QueuePair::admit_route(const Arrival& packet) {
  if (packet.reader == nullptr || type_ != IBV_QPT_RC || !context_.is_on_ring ||
      packet.header.source_qp != context_.peer_qp || packet.header.opcode == wire::kExplanation ||
      shard_.inspector() != nullptr) {
    return;
  }
  admitted_route_ = packet.route;
  context_.ring->carry_cursor_of(packet.reader->ring());
}

bool QueuePair::receive_admitted(const Arrival& packet, wire::Opcode opcode) {
  if (opcode.is_request()) return responder_.receive_reliably(packet, opcode, packet.awaits_cursor);
  requester_.receive(packet);
  return false;
}

inline bool QueuePair::accepts(const Arrival& packet) const {
  const wire::Opcode opcode = packet.header.opcode;
  if (opcode.service() != context_.service && opcode != wire::kExplanation) return false;
  return opcode.is_request() || (state() != IBV_QPS_RTR && context_.is_reliable());
}

inline void QueuePair::note_first_request() {
  if (state() != IBV_QPS_RTR || type_ == IBV_QPT_UD || cold_.has_heard_from_peer) return;
  cold_.has_heard_from_peer = true;
  cold_.listener.on_async_event(IBV_EVENT_COMM_EST);
}

bool QueuePair::receive_lossy(const Arrival& packet) {
  const wire::Header& header = packet.header;
  if (header.opcode == wire::kCnp) {
    context_.count(Counter::kCnpsReceived);
    congestion_->on_cnp();
    return true;
  }
  if (!accepts(packet)) return false;

  // Acknowledgements are not paced, so there is no point in telling their sender of a mark.
  const bool is_marked = packet.path->ecn() == wire::Ecn::kMarked &&
                         header.opcode.kind() <= wire::Kind::kReadResponse &&
                         header.dest_qp != kMulticastQpn;
  if (!header.opcode.is_request()) {
    congestion_->set_echo(is_marked || (header.signals & wire::kCongestionEcho) != 0);
    requester_.receive(packet);
    requester_.resend_missing();
  } else {
    note_first_request();
    is_marked ? responder_.receive_marked(packet) : responder_.receive(packet);
  }

  if (!is_marked) return true;
  context_.count(Counter::kMarkedPackets);
  if (type_ == IBV_QPT_UD) {
    congestion_->on_mark(packet.path->reversed(context_.port()), header.source_qp);
  } else {
    congestion_->on_mark(context_.path, context_.peer_qp);
  }
  return true;
}

bool QueuePair::send_cnp(const wire::Path& path, Qpn destination) {
  constexpr std::uint32_t kReserved = 16;
  const wire::Header header{
      .opcode = wire::kCnp, .signals = wire::kCongestionEcho, .dest_qp = destination};
  const std::shared_ptr<Link> link = shard_.environment().link_to(path, destination);
  std::uint8_t* payload = link->begin(path, header, kReserved, wire::kMinMtu);
  if (payload == nullptr) return false;
  std::memset(payload, 0, kReserved);
  link->commit();
  context_.count(Counter::kCnpsSent);
  context_.count(Counter::kSentPackets);
  return true;
}

Instant QueuePair::now() { return shard_.environment().timestamp(); }

// ---- Reporting ----

void QueuePair::report(Failure failure) const {
  failure.qp = number();
  failure.port = context_.port();
  failure.had_answered = requester_.has_been_answered();
  if (failure.request && failure.request->sge) {
    std::uint32_t& lkey = failure.request->sge->lkey;
    lkey = shard_.keys().lkey_of(Key{lkey}).value();
  }
  const bool is_send = failure.request && failure.request->opcode;
  if (type_ != IBV_QPT_UD || is_send) {
    failure.own_address = context_.path.source;
    failure.peer_address = context_.path.destination;
    failure.peer_qp = context_.peer_qp;
  }
  shard_.environment().report(failure);
}

std::uint32_t QueuePair::note_flush(const Failure::Request& request) {
  context_.count(Counter::kFlushedRequests);
  if (!cold_.first_cause) return cause::FlushedOnRequest::kNumber;
  if (!cold_.has_reported_flush) {
    cold_.has_reported_flush = true;
    report({.status = IBV_WC_WR_FLUSH_ERR,
            .cause = cause::FlushedAfterError{*cold_.first_cause},
            .request = request});
  }
  return cause::FlushedAfterError::kNumber;
}

}  // namespace softhca::transport
