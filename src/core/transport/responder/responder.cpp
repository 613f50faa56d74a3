#include "core/transport/responder/responder.hpp"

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

}  // namespace

Responder::Responder(QueuePair& qp, const Target& target, bool owns_receives,
                     std::unique_ptr<AsyncExecutor> async)
    : qp_{qp},
      shard_{qp.shard()},
      context_{qp.context()},
      owns_receives_{owns_receives},
      sender_{qp, execution_},
      execution_{.async = std::move(async), .placement{shard_, target}} {}

void Responder::connect(Psn first_psn) {
  execution_.expected = first_psn;
  execution_.end_of_placed = first_psn;
  execution_.message_count = 0;
}

void Responder::set_reply_depth(std::uint32_t depth) {
  if (depth != sender_.replies().depth()) sender_.replies().set_depth(depth);
}

// ---- Sequencing ----

[[gnu::flatten]] void Responder::receive(const Arrival& request) {
  if (context_.service == wire::Service::kUd) return receive_datagram(request);
  if (context_.service == wire::Service::kUc) return receive_unreliably(request);
  // The sending half of an XRC connection takes no requests.
  if (qp_.type() == IBV_QPT_XRC_SEND) return;
  // No route is admitted under an inspector, so every request that it must see comes this way.
  if (shard_.inspector() != nullptr && is_in_turn(request) && !inspect(request)) [[unlikely]]
    return refuse(placement().rejection());
  receive_unsettled(request, false);
}

void Responder::receive_marked(const Arrival& request) {
  if (!context_.is_reliable() || !request.header.ack_requested) return receive(request);
  transmit();
  // That may have sent a fatal NAK, which had been waiting for room.
  if (qp_.state() == IBV_QPS_ERR) return;
  receive(request);
  sender_.echo_mark();
  transmit();
}

bool Responder::receive_reliably(const Arrival& request, wire::Opcode opcode, bool by_cursor) {
  const bool is_atomic = opcode.kind() == wire::Kind::kAtomic;
  const bool is_whole =
      is_placed(opcode.kind()) && opcode.has(wire::kFirst) && opcode.has(wire::kLast);
  if (!by_cursor || !(is_whole || is_atomic) || !execution_.is_settled ||
      request.header.psn != execution_.expected) [[unlikely]]
    return receive_unsettled(request, by_cursor);
  assert(may_settle());
  if (is_atomic) return check(request, opcode) ? execute_in_slot(request) : refuse();
  const std::uint32_t packets = request.packets();
  if (!check(request, opcode) || !placement().place_whole(request, opcode)) [[unlikely]]
    return refuse();
  count_placed(opcode, packets);
  return true;
}

bool Responder::may_settle() {
  return !sender_.is_due() && in_progress_ == wire::Kind::kInvalid && !has_sent_nak_ &&
         !sender_.has_refused() && !execution_.held && !execution_.async &&
         !placement().holds_receive();
}

[[gnu::noinline, gnu::flatten]] bool Responder::receive_unsettled(const Arrival& request,
                                                                  bool by_cursor) {
  bool is_acknowledged = false;
  if (is_in_turn(request)) {
    is_acknowledged = execute(request, by_cursor);
    if (execution_.held) [[unlikely]]
      execute_held();
  } else {
    receive_out_of_sequence(request);
  }
  execution_.is_settled = by_cursor && may_settle();
  return is_acknowledged;
}

[[gnu::noinline]] void Responder::receive_out_of_sequence(const Arrival& request) {
  if (sender_.has_refused()) return;
  const wire::Header& header = request.header;
  // Duplicates do not wait, or each copy of a read would be answered in full, ahead of new work.
  if (!header.psn.is_before(execution_.expected)) {
    if (execution_.is_waiting()) return execution_.async->postpone(request);
    context_.count(Counter::kOutOfSequence);
    hold(request);
    if (execution_.held) return acknowledge_soon();
    if (!has_sent_nak_) send_nak(wire::Syndrome::nak(wire::NakCode::kSequence));
    return;
  }
  context_.count(Counter::kDuplicateRequests);
  sender_.on_duplicate_request();
  // A duplicate send or write is only acknowledged again (InfiniBand C9-105).
  if (is_placed(header.opcode.kind())) return acknowledge_soon();
  sender_.replies().repeat(header, reply_packets(header));
  transmit();
}

/// Keeps a packet that has come after a gap, if its requester wants that and there is room.
void Responder::hold(const Arrival& request) {
  std::unique_ptr<HeldPackets>& held = execution_.held;
  const bool is_wanted = (request.header.signals & wire::kSelectiveRepair) != 0;
  if (!is_wanted || !context_.offers_to_hold() || (has_sent_nak_ && !held)) return;
  if (!held) held = std::make_unique<HeldPackets>(shard_.hold_pool(), execution_.expected);
  if (!request.is_run()) held->hold(request, reply_packets(request.header));
  if (held->empty()) held.reset();
}

[[gnu::noinline]] void Responder::execute_held() {
  while (execution_.held && !execution_.is_waiting()) {
    if (const HoldPool::Loan packet = execution_.held->take(execution_.expected)) {
      const Arrival request{{packet->header, packet->payload}};
      if (!passes_inspection(request)) return refuse(placement().rejection());
      execute(request, false);
    } else if (execution_.held->empty()) {
      execution_.held.reset();
    } else {
      return acknowledge_soon();
    }
  }
}

/// A lost packet abandons its message, and the next message is taken whatever its PSN.
[[gnu::noinline]] void Responder::receive_unreliably(const Arrival& request) {
  const wire::Header& header = request.header;
  if (header.opcode.has(wire::kFirst) || header.psn != execution_.expected) {
    in_progress_ = wire::Kind::kInvalid;
    execution_.expected = header.psn;
  }
  const bool is_done = is_in_order(header.opcode) && check(request, header.opcode) &&
                       passes_inspection(request) && place(request, header.opcode);
  if (is_done) return;
  in_progress_ = wire::Kind::kInvalid;
  drop_or_fail(request, placement().rejection());
}

[[gnu::noinline]] void Responder::receive_datagram(const Arrival& request) {
  if (request.header.queue_key != context_.attributes.qkey) {
    context_.count(Counter::kBadQueueKeys);
    report_drop(request, cause::WrongQueueKey{request.header.queue_key, context_.attributes.qkey});
  } else if (request.payload.size() > wire::kMaxMtu) {
    context_.count(Counter::kDroppedPackets);
  } else if (passes_inspection(request) && placement().datagram(request)) {
    ++execution_.message_count;
  } else {
    drop_or_fail(request, placement().rejection());
  }
}

void Responder::on_outcome(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched) {
  AsyncExecutor* async = execution_.async.get();
  if (async == nullptr) return;
  if (!async->accept(ticket, outcome, fetched)) return;
  transmit();
  while (const auto request = async->next_in_turn()) {
    receive(request->arrival());
    // A reply that has found the link full must not wait for all the requests behind it.
    transmit();
  }
  const bool has_lost_some = async->take_overflow();
  if (has_lost_some && !has_sent_nak_) send_nak(wire::Syndrome::nak(wire::NakCode::kSequence));
  transmit();
}

// ---- Execution ----

bool Responder::execute(const Arrival& request, bool by_cursor) {
  const wire::Header& header = request.header;
  const wire::Opcode opcode = header.opcode;
  assert(header.psn == execution_.expected && !sender_.has_refused());
  if (!is_in_order(opcode) || !check(request, opcode)) [[unlikely]]
    return refuse();
  if (opcode.service() == wire::Service::kXrc || opcode.kind() == wire::Kind::kFlush) [[unlikely]] {
    execute_async(request);
    return false;
  }
  if (by_cursor && opcode.kind() == wire::Kind::kAtomic) return execute_in_slot(request);
  if (!is_placed(opcode.kind())) {
    execute_with_reply(request);
    return false;
  }
  if (!place(request, opcode)) [[unlikely]]
    return refuse();
  acknowledge_placed(!by_cursor && header.ack_requested);
  return by_cursor;
}

inline bool Responder::place(const Arrival& request, wire::Opcode opcode) {
  const std::uint32_t packets = request.packets();
  if (!placement().place(request, opcode)) [[unlikely]]
    return false;
  count_placed(opcode, packets);
  return true;
}

inline void Responder::execute_with_reply(const Arrival& request) {
  std::uint64_t found = 0;
  if (!placement().execute(request, found)) return refuse(placement().rejection());
  send_reply(request.header, found);
}

inline bool Responder::execute_in_slot(const Arrival& atomic) {
  assert(atomic.found != nullptr && context_.service == wire::Service::kRc);
  std::uint64_t found = 0;
  if (!placement().atomic(atomic.header, found)) [[unlikely]]
    return refuse();
  // The reply is kept for a duplicate, which a requester sends if it has meanwhile left the ring.
  add_reply(atomic.header, found).was_answered = true;
  *atomic.found = found;
  return true;
}

[[gnu::noinline]] void Responder::execute_async(const Arrival& request) {
  std::unique_ptr<AsyncExecutor>& async = execution_.async;
  if (!async) async = std::make_unique<AsyncExecutor>(shard_, qp_.number(), placement());
  const std::optional<XrcOutcome> outcome = async->execute(request);
  if (!outcome) return;
  if (!*outcome) return refuse(outcome->error());
  if (!is_placed(request.header.opcode.kind())) return send_reply(request.header, **outcome);
  count_placed(request.header.opcode, request.packets());
  acknowledge_placed(request.header.ack_requested);
}

inline bool Responder::is_in_order(wire::Opcode opcode) {
  return in_progress_ == (opcode.has(wire::kFirst) ? wire::Kind::kInvalid : opcode.kind()) ||
         placement().refuse(Rejection::Fault::kInvalidRequest,
                            cause::OpcodeOutOfOrder{opcode.value()});
}

inline bool Responder::check(const Arrival& request, wire::Opcode opcode) {
  using enum Rejection::Fault;
  const wire::Kind kind = opcode.kind();
  if (kind != wire::Kind::kSend) {
    const std::uint32_t needed = right_needed_for(kind);
    const std::uint32_t granted = context_.attributes.qp_access_flags;
    if ((needed & ~granted) != 0) [[unlikely]]
      return placement().refuse(kInvalidRequest, cause::OperationDisabled{needed, granted});
    // An RDMA header may name at most 2 GiB (InfiniBand C9-94).
    if (opcode.has(wire::kRdmaHeader) && request.header.length > wire::kMaxMessageSize) [[unlikely]]
      return placement().refuse(
          kInvalidAccess, cause::MessageTooLong{request.header.length, wire::kMaxMessageSize});
  }
  if (!context_.is_cut_right(request, opcode)) [[unlikely]]
    return placement().refuse(kInvalidAccess,
                              cause::MtuMismatch{request.packet_payload(), context_.mtu});
  return is_placed(kind) || sender_.replies().has_room() ||
         placement().refuse(kInvalidAccess, cause::TooManyReads{sender_.replies().depth()});
}

inline void Responder::count_placed(wire::Opcode opcode, std::uint32_t packets) {
  execution_.expected += packets;
  execution_.end_of_placed = execution_.expected;
  in_progress_ = opcode.has(wire::kLast) ? wire::Kind::kInvalid : opcode.kind();
  execution_.message_count += opcode.has(wire::kLast) ? 1 : 0;
}

Reply& Responder::add_reply(const wire::Header& request, std::uint64_t found) {
  Reply& reply = sender_.replies().add();
  reply.kind = request.opcode.kind();
  reply.first_psn = request.psn;
  reply.packets = reply_packets(request);
  reply.message_count = ++execution_.message_count;
  reply.found = found;
  execution_.expected += reply.packets;
  // A reply acknowledges everything before it.
  has_sent_nak_ = false;
  sender_.set_due(std::nullopt);
  return reply;
}

void Responder::send_reply(const wire::Header& request, std::uint64_t found) {
  add_reply(request, found).schedule(request);
  transmit();
}

std::uint32_t Responder::reply_packets(const wire::Header& request) const {
  return request.opcode.kind() == wire::Kind::kRead ? context_.packets_for(request.length) : 1;
}

// ---- Answers ----

[[gnu::noinline, gnu::flatten]] void Responder::transmit() {
  if (const auto rejection = sender_.transmit()) fail(*rejection);
}

void Responder::acknowledge_placed(bool is_requested) {
  has_sent_nak_ = false;
  if (!is_requested && !sender_.is_due()) return;
  sender_.set_due(wire::Syndrome{});
  shard_.acknowledge_later(qp_);
}

void Responder::acknowledge_soon() {
  if (!sender_.is_due()) sender_.set_due(wire::Syndrome{});
  shard_.acknowledge_later(qp_);
}

void Responder::send_nak(wire::Syndrome syndrome) {
  has_sent_nak_ = true;
  sender_.set_due(syndrome);
  transmit();
}

// ---- Ending ----

[[gnu::noinline]] void Responder::flush() {
  stop_answering();
  // The other requests of a shared queue are left for the other queue pairs.
  while (owns_receives_ ? placement().hold_receive() : placement().holds_receive()) {
    placement().fail_receive(IBV_WC_WR_FLUSH_ERR, qp_.note_flush(placement().held_receive()));
  }
}

void Responder::reset() {
  stop_answering();
  sender_.replies().set_depth(0);
  placement().drop_receive();
  if (owns_receives_) target().receives->clear();
}

void Responder::stop_answering() {
  if (execution_.async) execution_.async->reset();
  execution_.held.reset();
  sender_.stop();
  has_sent_nak_ = false;
  in_progress_ = wire::Kind::kInvalid;
}

}  // namespace softhca::transport
