#include "core/transport/responder.hpp"

#include "core/transport/queue_pair.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

std::uint32_t right_needed_for(wire::Kind kind) {
  switch (kind) {
    case wire::Kind::kWrite:
    case wire::Kind::kAtomicWrite: return IBV_ACCESS_REMOTE_WRITE;
    case wire::Kind::kRead: return IBV_ACCESS_REMOTE_READ;
    case wire::Kind::kAtomic: return IBV_ACCESS_REMOTE_ATOMIC;
    default: return 0;
  }
}

bool is_placed(wire::Kind kind) { return kind == wire::Kind::kSend || kind == wire::Kind::kWrite; }

}  // namespace

Responder::Responder(QueuePair& qp, const Target& target, bool owns_receives,
                     std::unique_ptr<XrcRouter> xrc)
    : qp_{qp},
      shard_{qp.shard()},
      connection_{qp.connection()},
      owns_receives_{owns_receives},
      xrc_{std::move(xrc)},
      placement_{shard_, target} {}

void Responder::connect(Psn first_psn) {
  expected_ = first_psn;
  last_placed_ = first_psn - 1;
  message_count_ = 0;
}

void Responder::set_reply_depth(std::uint32_t depth) {
  if (depth != replies_.depth()) replies_.set_depth(depth);
}

// ---- Sequencing ----

void Responder::receive(const Arrival& request) {
  if (connection_.service == wire::Service::kRc) return receive_reliably(request);
  if (connection_.service == wire::Service::kXrc) return receive_extended(request);
  if (connection_.service == wire::Service::kUd) return receive_datagram(request);
  receive_unreliably(request);
}

void Responder::receive_marked(const Arrival& request) {
  if (!connection_.is_reliable() || !request.header.ack_requested) return receive(request);
  transmit();
  // That may have sent a fatal NAK, which had been waiting for room.
  if (qp_.state() == IBV_QPS_ERR) return;
  receive(request);
  if (due_) signals_ = wire::kCongestionEcho;
  transmit();
}

inline void Responder::receive_reliably(const Arrival& request) {
  if (fatal_) [[unlikely]]
    return;
  if (request.header.psn != expected_) [[unlikely]]
    return receive_out_of_sequence(request);
  execute(request);
  if (held_) [[unlikely]]
    execute_held();
}

[[gnu::always_inline]] inline void Responder::execute(const Arrival& request) {
  const wire::Header& header = request.header;
  if (auto valid = check(request); !valid) [[unlikely]]
    return refuse(valid.error(), expected_);

  if (!is_placed(header.opcode.kind())) {
    if (auto done = accept_for_reply(request); !done) return refuse(done.error(), expected_);
    return answer_now();
  }
  if (auto done = place(request); !done) [[unlikely]]
    return refuse(done.error(), expected_);
  acknowledge_placed(header);
}

/// A reply acknowledges everything before it.
void Responder::answer_now() {
  has_sent_nak_ = false;
  due_.reset();
  transmit();
}

void Responder::acknowledge_placed(const wire::Header& request) {
  has_sent_nak_ = false;
  last_placed_ = expected_ - 1;
  if (request.ack_requested || due_) {
    due_ = wire::Syndrome{};
    shard_.acknowledge_later(qp_);
  }
}

void Responder::execute_held() {
  while (held_) {
    if (const HoldPool::Loan packet = held_->take(expected_)) {
      execute({{packet->header, packet->payload}});
    } else if (held_->empty()) {
      held_.reset();
    } else {
      return acknowledge_soon();
    }
  }
}

/// Keeps a packet that has come after a gap, if its requester wants that and there is room.
void Responder::hold(const Arrival& request) {
  if ((request.header.signals & wire::kSelectiveRepair) == 0 || !offers_to_hold() ||
      (has_sent_nak_ && !held_)) {
    return;
  }
  if (!held_) held_ = std::make_unique<HeldPackets>(shard_.hold_pool(), expected_);
  held_->hold(request, reply_packets(request.header));
  if (held_->empty()) held_.reset();
}

bool Responder::offers_to_hold() const {
  return !xrc_ && connection_.governor != nullptr &&
         connection_.governor->parameters().selective_repair;
}

void Responder::acknowledge_soon() {
  if (!due_) due_ = wire::Syndrome{};
  shard_.acknowledge_later(qp_);
}

void Responder::receive_out_of_sequence(const Arrival& request) {
  const wire::Header& header = request.header;
  if (!header.psn.is_before(expected_)) {
    ++shard_.counters()[Counter::kOutOfSequence];
    hold(request);
    if (held_) return acknowledge_soon();
    if (!has_sent_nak_) send_nak(wire::Syndrome::nak(wire::NakCode::kSequence));
    return;
  }
  ++shard_.counters()[Counter::kDuplicateRequests];
  is_asked_again_ = true;
  if (is_placed(header.opcode.kind())) {
    acknowledge_soon();
  } else {
    replies_.repeat(header, reply_packets(header));
    transmit();
  }
}

/// A lost packet abandons its message, and the next message is taken whatever its PSN.
void Responder::receive_unreliably(const Arrival& request) {
  const wire::Header& header = request.header;
  if (header.opcode.has(wire::kFirst) || header.psn != expected_) {
    in_progress_ = wire::Kind::kInvalid;
    expected_ = header.psn;
  }
  if (auto done = check(request).and_then([&] { return place(request); }); !done) {
    in_progress_ = wire::Kind::kInvalid;
    drop_or_fail(done.error());
  }
}

void Responder::receive_datagram(const Arrival& request) {
  if (request.header.queue_key != qp_.attributes().qkey) {
    ++shard_.counters()[Counter::kBadQueueKeys];
  } else if (request.payload.size() > wire::kMaxMtu) {
    ++shard_.counters()[Counter::kDroppedPackets];
  } else if (auto done = placement_.datagram(request); !done) {
    drop_or_fail(done.error());
  }
}

void Responder::receive_extended(const Arrival& request) {
  // The sending half of an XRC connection takes no requests.
  if (!xrc_ || fatal_) return;
  const wire::Header& header = request.header;
  // Duplicates do not wait, or each copy of a read would be answered in full, ahead of new work.
  if (xrc_->is_waiting() && !header.psn.is_before(expected_)) return xrc_->postpone(request);
  if (header.psn != expected_) return receive_out_of_sequence(request);

  const wire::Kind kind = header.opcode.kind();
  Executed<> valid = check(request);
  if (valid && !is_placed(kind)) valid = check_reply_room();
  if (!valid) return refuse(valid.error(), expected_);

  const auto outcome = xrc_->execute(request);
  if (!outcome) return;
  if (!*outcome) return refuse(outcome->error(), expected_);
  if (is_placed(kind)) {
    count_placed(request);
    acknowledge_placed(header);
  } else {
    add_reply(header, **outcome);
    answer_now();
  }
}

void Responder::on_xrc_outcome(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched) {
  if (!xrc_ || !xrc_->accept(ticket, outcome, fetched)) return;
  transmit();
  while (const auto request = xrc_->next_in_turn()) receive_extended(request->arrival());
  if (xrc_->take_overflow() && !has_sent_nak_) {
    send_nak(wire::Syndrome::nak(wire::NakCode::kSequence));
  }
  transmit();
}

// ---- Execution ----

inline Executed<> Responder::check(const Arrival& request) const {
  using enum Rejection::Fault;
  const wire::Opcode opcode = request.header.opcode;
  if (in_progress_ != (opcode.has(wire::kFirst) ? wire::Kind::kInvalid : opcode.kind())) {
    return reject(kInvalidRequest, cause::OpcodeOutOfOrder{opcode.value()});
  }
  const std::uint32_t needed = right_needed_for(opcode.kind());
  const std::uint32_t granted = qp_.attributes().qp_access_flags;
  if ((needed & ~granted) != 0) {
    return reject(kInvalidRequest, cause::OperationDisabled{needed, granted});
  }
  if (opcode.has(wire::kRdmaHeader) && request.header.length > wire::kMaxMessageSize) {
    return reject(kInvalidAccess,
                  cause::MessageTooLong{request.header.length, wire::kMaxMessageSize});
  }
  return or_reject(connection_.check_segmentation(request), kInvalidAccess);
}

inline Executed<> Responder::place(const Arrival& request) {
  const wire::Opcode opcode = request.header.opcode;
  SOFTHCA_TRY(opcode.kind() == wire::Kind::kSend ? placement_.send(request)
                                                 : placement_.write(request));
  count_placed(request);
  return {};
}

inline void Responder::count_placed(const Arrival& request) {
  const wire::Opcode opcode = request.header.opcode;
  expected_ += request.packets();
  in_progress_ = opcode.has(wire::kLast) ? wire::Kind::kInvalid : opcode.kind();
  message_count_ += opcode.has(wire::kLast) ? 1 : 0;
}

inline Executed<> Responder::check_reply_room() const {
  if (replies_.has_room()) return {};
  return reject(Rejection::Fault::kInvalidAccess, cause::TooManyReads{replies_.depth()});
}

Executed<> Responder::accept_for_reply(const Arrival& request) {
  const wire::Header& header = request.header;
  SOFTHCA_TRY(check_reply_room());
  Executed<std::uint64_t> found = 0;
  switch (header.opcode.kind()) {
    case wire::Kind::kAtomic: SOFTHCA_TRY(found = placement_.atomic(header)); break;
    case wire::Kind::kAtomicWrite: SOFTHCA_TRY(placement_.atomic_write(request)); break;
    case wire::Kind::kFlush: SOFTHCA_TRY(placement_.flush(header)); break;
    default:
      // Checked again as each packet is sent, but that may be after later requests have run.
      SOFTHCA_TRY(placement_.read(placement_.access_for(header, IBV_ACCESS_REMOTE_READ), {}));
  }
  add_reply(header, *found);
  return {};
}

Reply& Responder::add_reply(const wire::Header& request, std::uint64_t found) {
  Reply& reply = replies_.add();
  reply.kind = request.opcode.kind();
  reply.first_psn = request.psn;
  reply.packets = reply_packets(request);
  reply.message_count = ++message_count_;
  reply.found = found;
  reply.schedule(request);
  expected_ += reply.packets;
  return reply;
}

std::uint32_t Responder::reply_packets(const wire::Header& request) const {
  return request.opcode.kind() == wire::Kind::kRead ? connection_.packets_for(request.length) : 1;
}

// ---- Faults ----

void Responder::refuse(const Rejection& rejection, Psn psn) {
  held_.reset();
  if (rejection.fault == Rejection::Fault::kNoReceive) {
    ++shard_.counters()[Counter::kOutOfBuffer];
    return send_nak(wire::Syndrome::receiver_not_ready(qp_.attributes().min_rnr_timer));
  }
  fatal_ = {rejection, psn};
  send_nak(wire::Syndrome::nak(consequence_of(rejection.fault).nak));
}

/// On an unreliable service the sender's faults only lose the message; the receiver's own are
/// fatal.
void Responder::drop_or_fail(const Rejection& rejection) {
  using enum Rejection::Fault;
  if (rejection.fault == kReceiveTooSmall || rejection.fault == kBadReceive) return fail(rejection);
  ++shard_.counters()[rejection.fault == kNoReceive ? Counter::kOutOfBuffer
                                                    : Counter::kDroppedPackets];
}

void Responder::fail(const Rejection& rejection) {
  ++shard_.counters()[Counter::kResponderErrors];
  const Consequence consequence = consequence_of(rejection.fault);
  Failure failure{.cause = rejection.cause};
  if (placement_.holds_receive()) {
    failure.status = consequence.status;
    failure.request = placement_.held_receive();
    placement_.fail_receive(consequence.status, rejection.cause.number());
  }
  if (!failure.status || rejection.fault == Rejection::Fault::kAccess) {
    failure.event = consequence.event;
  }
  qp_.report(failure);
  qp_.fail(failure.cause, failure.event);
}

// ---- Ending ----

[[gnu::noinline]] void Responder::flush() {
  stop_answering();
  // The other requests of a shared queue are left for the other queue pairs.
  while (owns_receives_ ? placement_.hold_receive() : placement_.holds_receive()) {
    placement_.fail_receive(IBV_WC_WR_FLUSH_ERR, qp_.note_flush(placement_.held_receive()));
  }
}

void Responder::reset() {
  stop_answering();
  replies_.set_depth(0);
  placement_.drop_receive();
  if (owns_receives_) target().receives->clear();
}

}  // namespace softhca::transport
