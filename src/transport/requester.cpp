#include "transport/requester.hpp"

#include <ranges>

#include "transport/diagnosis.hpp"
#include "transport/explanation.hpp"
#include "transport/queue_pair.hpp"
#include "transport/shard.hpp"

namespace softhca::transport {
namespace {

using wire::Kind;
using wire::Operation;

/// The peer is a process that has to be scheduled. Hardware has a floor too, and a higher one.
constexpr Duration kShortestAckTimeout = 16ms;
constexpr Duration kStuckWindowCheck = 10ms;
constexpr Duration kPatienceWithReceiver = 2s;
constexpr std::uint8_t kRnrRetryForEver = 7;
constexpr std::uint32_t kUseOwnQueueKey = 1U << 31;
constexpr std::uint32_t kAtomicSize = 8;

ibv_wc_status status_of(wire::NakCode code) {
  switch (code) {
    case wire::NakCode::kInvalidRequest: return IBV_WC_REM_INV_REQ_ERR;
    case wire::NakCode::kRemoteAccess: return IBV_WC_REM_ACCESS_ERR;
    case wire::NakCode::kRemoteOperation: return IBV_WC_REM_OP_ERR;
    case wire::NakCode::kInvalidXrcRequest: return IBV_WC_REM_INV_RD_REQ_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

Failure::Request facts_of(const SendRequest& request) {
  Failure::Request facts{request.wr_id, static_cast<ibv_wr_opcode>(request.opcode), request.length};
  if (request.verb().is_local()) return facts;
  if (!request.has(IBV_SEND_INLINE) && !request.buffers().empty())
    facts.buffer = request.buffers().front();
  if (request.verb().kind != Kind::kSend) {
    facts.target = {.addr = request.remote.address, .lkey = request.remote.key.value()};
  }
  return facts;
}

}  // namespace

Requester::Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions)
    : qp_{qp},
      shard_{qp.shard()},
      connection_{qp.connection()},
      completions_{completions},
      queue_{std::move(queue)},
      timer_{shard_.timers(), [this] { on_timer(); }} {}

void Requester::connect(Psn first_psn) {
  unacked_ = first_psn;
  repair_.reset();
  signals_ = 0;
  if (connection_.is_reliable()) {
    window_.emplace(*connection_.link, connection_.mtu, connection_.governor);
  }
}

std::optional<std::uint32_t> Requester::leave_link() {
  if (!window_) return std::nullopt;
  const std::uint32_t in_flight = window_->in_flight();
  repair_.reset();
  window_.reset();
  return in_flight;
}

void Requester::join_link(std::uint32_t in_flight) {
  connect(unacked_);
  window_->set_in_flight(in_flight);
}

void Requester::reset() {
  queue_.clear();
  flush();
  window_.reset();
  repair_.reset();
}

// ---- Sending ----

void Requester::transmit() {
  if (pause_ != Pause::kNone && pause_ != Pause::kSharedWindow) return;
  while (next_ != queue_.end()) {
    SendRequest& request = queue_[next_];
    if (next_ == started_ && !start(request)) return;
    if (request.packets == 0) {
      ++next_;
      retire_finished();
    } else if (!(window_ ? send_reliably(request) : send_unreliably(request))) {
      return;
    }
  }
}

/// Does what must happen exactly once for a request, however often it is sent.
inline bool Requester::start(SendRequest& request) {
  if (qp_.state() != IBV_QPS_RTS) return false;
  if (request.has(IBV_SEND_FENCE) && replies_awaited_ != 0) return false;
  if (auto length = check_length(request); !length) [[unlikely]] {
    return fail_in_turn(IBV_WC_LOC_LEN_ERR, length.error());
  }

  const Verb& verb = request.verb();
  request.first_psn = next_psn();
  request.packets = verb.kind <= Kind::kRead ? connection_.packets_for(request.length) : 1;
  if (verb.is_local()) [[unlikely]] {
    // Waiting for the earlier requests means that one which fails leaves the key as it was.
    if (next_ != queue_.begin()) return false;
    KeyTable& keys = shard_.keys();
    const auto done = request.opcode == IBV_WR_BIND_MW
                          ? keys.bind(request.binding, connection_.self)
                          : keys.invalidate(Key{request.immediate}, connection_.self);
    if (!done) return fail_in_turn(IBV_WC_MW_BIND_ERR, done.error());
    request.packets = 0;
  } else if (verb.expects_reply() || request.packets > 1) {
    if (verb.expects_reply()) request.piece_bits = window_->read_piece_bits();
    // The peer must not act on a request whose buffers will turn out to be bad.
    const bool brings_data = verb.kind == Kind::kRead || verb.kind == Kind::kAtomic;
    const auto usable = buffers_of(request).check(brings_data ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (!usable) return fail_in_turn(IBV_WC_LOC_PROT_ERR, usable.error());
  }
  if (shard_.inspector() != nullptr && !passes_inspection(request)) [[unlikely]]
    return false;
  ++started_;
  return true;
}

bool Requester::passes_inspection(const SendRequest& request) {
  if (request.verb().is_local()) return true;
  if (!sabotage_) {
    const bool is_datagram = connection_.service == wire::Service::kUd;
    const auto verdict = shard_.inspector()->judge(
        (is_datagram ? request.datagram.path : connection_.path).destination, connection_.self.qp,
        {connection_.service, request.verb().only});
    if (!verdict) return true;
    sabotage_ = std::make_unique<Inspector::Sabotage>(*verdict);
  }
  const Inspector::Sabotage sabotage = *sabotage_;
  if (sabotage.status) return fail_in_turn(*sabotage.status, sabotage.cause);
  qp_.report_and_fail(sabotage.cause, sabotage.event);
  return false;
}

inline Checked<> Requester::check_length(const SendRequest& request) const {
  const Kind kind = request.verb().kind;
  if ((kind == Kind::kAtomic || kind == Kind::kAtomicWrite) && request.length != kAtomicSize) {
    return because(cause::AtomicLength{request.length});
  }
  const std::uint32_t limit =
      connection_.service == wire::Service::kUd ? connection_.mtu : wire::kMaxMessageSize;
  if (request.length > limit) return because(cause::MessageTooLong{request.length, limit});
  return {};
}

/// With no acknowledgements to wait for, a request is complete once it has left.
bool Requester::send_unreliably(SendRequest& request) {
  if (connection_.service == wire::Service::kUd) {
    qp_.address_to(request.datagram.path, request.datagram.qp);
  }
  Governor* governor = connection_.governor;
  if (governor != nullptr && !governor->may_send()) return false;
  const std::uint32_t sent = unacked_.since(request.first_psn);
  const std::uint64_t offset = std::uint64_t{sent} * connection_.mtu;
  const std::uint32_t size =
      std::min<std::uint64_t>(request.length - offset, connection_.max_payload());
  if (!emit(request, header_for(request, sent, offset + size == request.length), offset, size)) {
    return false;
  }
  if (governor != nullptr) governor->on_sent(size);
  unacked_ += connection_.packets_for(size);
  retire_finished();
  next_ = queue_.begin();
  return true;
}

inline bool Requester::send_reliably(SendRequest& request) {
  const Psn psn = unacked_ + window_->in_flight();
  const Piece piece = piece_at(request, psn.since(request.first_psn));
  const bool expects_reply = request.verb().expects_reply();
  // Like hardware, take a depth of 0 to mean 1.
  const std::uint32_t depth = std::max<std::uint32_t>(qp_.attributes().max_rd_atomic, 1);
  if (expects_reply && replies_awaited_ >= depth) return false;

  const bool ack_requested =
      piece.is_last || psn.value() % kAckInterval + piece.packets >= kAckInterval;
  const bool is_sent =
      connection_.governor != nullptr
          ? send_governed(request, piece, ack_requested)
          : window_->has_room(piece.packets) && send_piece(request, piece, ack_requested);
  if (!is_sent) return false;

  window_->set_in_flight(window_->in_flight() + piece.packets);
  ever_sent_ = std::max(ever_sent_, window_->in_flight());
  replies_awaited_ += expects_reply ? 1 : 0;
  next_ += piece.is_last ? 1 : 0;
  if (!timer_.is_running() || pause_ != Pause::kNone) [[unlikely]]
    start_ack_timer();
  return true;
}

inline Requester::Piece Requester::piece_at(const SendRequest& request,
                                            std::uint32_t first_packet) const {
  const Verb& verb = request.verb();
  std::uint32_t size = 0;
  std::uint32_t packets = 1;
  if (verb.kind == Kind::kRead) {
    // Pieces have fixed boundaries, so that a repeated request lies within the original.
    packets = request.rest_of_piece(first_packet);
  } else if (verb.carries_data() || verb.kind == Kind::kAtomicWrite) {
    const std::uint64_t remaining = request.length - std::uint64_t{first_packet} * connection_.mtu;
    size = std::min<std::uint64_t>(remaining, connection_.max_payload());
    packets = connection_.packets_for(size);
  }
  return {first_packet, packets, size, first_packet + packets == request.packets};
}

[[gnu::always_inline]] inline bool Requester::send_piece(const SendRequest& request,
                                                         const Piece& piece, bool ack_requested) {
  const std::uint64_t offset = std::uint64_t{piece.first_packet} * connection_.mtu;
  wire::Header header = header_for(request, piece.first_packet, piece.is_last);
  header.ack_requested = ack_requested;
  if (request.verb().kind == Kind::kRead) {
    header.remote_address += offset;
    header.length =
        std::min(request.length - offset, std::uint64_t{piece.packets} * connection_.mtu);
  }
  return emit(request, header, offset, piece.payload_size);
}

/// When this returns false, something is sure to bring us back: an acknowledgement or the timeout,
/// the pacing timer, or the link.
bool Requester::send_governed(const SendRequest& request, const Piece& piece, bool ack_requested) {
  Governor& governor = *connection_.governor;
  if (!resend_missing() || !window_->has_room(piece.packets) || !governor.may_send()) return false;
  if (!window_->link_has_room(piece.packets)) {
    shard_.wait_for_link(qp_);
    const bool is_idle = window_->in_flight() == 0 && pause_ == Pause::kNone;
    if (is_idle) pause(Pause::kSharedWindow, kStuckWindowCheck);
    return false;
  }
  ack_requested = ack_requested || governor.wants_every_acknowledgement() ||
                  window_->is_filled_by(piece.packets);
  if (!send_piece(request, piece, ack_requested)) return false;

  governor.on_sent(piece.payload_size);
  if (window_->in_flight() < ever_sent_) {
    governor.count_resent(piece.packets);
  } else if (ack_requested) {
    governor.offer_for_timing(request.first_psn + piece.first_packet);
  }
  if (repair_) repair_->keep_watch();
  return true;
}

inline wire::Header Requester::header_for(const SendRequest& request, std::uint32_t first_packet,
                                          bool is_last) const {
  const Verb& verb = request.verb();
  const bool is_send = verb.kind == Kind::kSend;
  Operation operation = verb.only;
  if (verb.carries_data() && first_packet != 0) {
    operation = is_last ? verb.last : is_send ? Operation::kSendMiddle : Operation::kWriteMiddle;
  } else if (verb.carries_data() && !is_last) {
    operation = is_send ? Operation::kSendFirst : Operation::kWriteFirst;
  }

  wire::Header header = connection_.header(operation, request.first_psn + first_packet);
  header.solicited = is_last && request.has(IBV_SEND_SOLICITED) &&
                     (is_send || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
  header.signals = signals_;
  header.immediate = request.immediate;
  header.xrc_srq = request.xrc_srq;
  if (connection_.service == wire::Service::kUd) {
    const std::uint32_t key = request.datagram.queue_key;
    header.queue_key = (key & kUseOwnQueueKey) != 0 ? qp_.attributes().qkey : key;
  } else {
    header.remote_address = request.remote.address;
    header.remote_key = request.remote.key;
    header.length = request.length;
    header.flush_scope = request.remote.flush_scope;
    header.operand = request.remote.operand;
    header.compare = request.remote.compare;
  }
  return header;
}

inline bool Requester::emit(const SendRequest& request, const wire::Header& header,
                            std::uint64_t offset, std::uint32_t size) {
  std::uint8_t* payload = connection_.begin(header, size);
  if (payload == nullptr) [[unlikely]] {
    shard_.wait_for_link(qp_);
    return false;
  }
  const auto copied =
      request.has(IBV_SEND_INLINE)
          ? read_memory({payload, size}, request.inline_data() + offset)
          : buffers_of(request).gather(offset, {payload, size}, connection_.link->streams());
  if (!copied) [[unlikely]]
    return fail_in_turn(IBV_WC_LOC_PROT_ERR, copied.error());
  shard_.commit(connection_, size);
  return true;
}

inline BufferList Requester::buffers_of(const SendRequest& request) const {
  return {request.buffers(), shard_.keys(), connection_.self};
}

// ---- Responses ----

void Requester::receive(const Arrival& response) {
  const wire::Header& header = response.header;
  const bool is_sequence_nak = header.opcode.kind() == Kind::kAcknowledge &&
                               header.syndrome == wire::Syndrome::nak(wire::NakCode::kSequence);
  if (is_sequence_nak) peer_expects_ = header.psn;
  // A sequence NAK names the next PSN, which may be one past all that we have sent.
  if (header.psn.since(unacked_) >= ever_sent_ + (is_sequence_nak ? 1 : 0)) return;

  switch (header.opcode.kind()) {
    case Kind::kAcknowledge: receive_acknowledgement(response); break;
    case Kind::kExplanation: peer_cause_ = parse_explanation(response.payload); return;
    default: receive_reply(response);
  }
  if (next_ != queue_.end()) qp_.transmit();
}

inline void Requester::receive_acknowledgement(const Arrival& response) {
  using Type = wire::Syndrome::Type;
  const wire::Header& header = response.header;
  const wire::Syndrome syndrome = header.syndrome;
  if (syndrome.type() == Type::kAck) [[likely]] {
    acknowledge_until(header.psn + 1);
  } else if (syndrome.type() == Type::kReserved || !acknowledge_until(header.psn) ||
             ever_sent_ == 0) {
    return;
  } else if (syndrome.type() == Type::kReceiverNotReady) {
    on_not_ready(syndrome);
  } else if (syndrome.nak_code() == wire::NakCode::kSequence) {
    receive_sequence_nak(response);
  } else {
    on_fatal_nak(syndrome);
  }
}

void Requester::receive_sequence_nak(const Arrival& nak) {
  ++shard_.counters()[Counter::kSequenceNaksReceived];
  peer_expects_ = nak.header.psn;
  if (signals_ != 0 && !nak.payload.empty()) {
    const std::optional<GapReport> report = GapReport::parse(nak.payload);
    if (!report || report->reach() > ever_sent_) return;
    connection_.governor->on_reached(unacked_ + report->reach());
    return repair().on_report(*report);
  }
  if (connection_.governor != nullptr && connection_.governor->parameters().selective_repair) {
    signals_ |= nak.header.signals & wire::kSelectiveRepair;
  }
  if (!recovering_) resend_after_loss();
}

/// A response to a read, an atomic or a flush.
void Requester::receive_reply(const Arrival& reply) {
  if (!acknowledge_until(reply.header.psn)) return;
  const SendRequest& request = queue_.oldest();
  if (auto fits = check_reply(reply, request); !fits) {
    return fail_oldest(IBV_WC_BAD_RESP_ERR, fits.error());
  }

  const std::uint32_t before = unacked_.since(request.first_psn);
  const Bytes data =
      request.verb().kind == Kind::kAtomic ? bytes_of(reply.header.operand) : reply.payload;
  const auto placed = buffers_of(request).scatter(std::uint64_t{before} * connection_.mtu, data);
  if (!placed) return fail_oldest(IBV_WC_LOC_PROT_ERR, placed.error());

  // After going back we no longer count on the piece, though its packets may still come.
  const bool ends_piece = reply.packets() >= request.rest_of_piece(before);
  if (ends_piece && window_->in_flight() != 0) --replies_awaited_;
  advance(reply.packets());
}

Checked<> Requester::check_reply(const Arrival& reply, const SendRequest& request) const {
  const Verb& verb = request.verb();
  const Kind expected = verb.kind == Kind::kAtomic ? Kind::kAtomicAcknowledge : Kind::kReadResponse;
  if (!verb.expects_reply() || reply.header.opcode.kind() != expected ||
      reply.packets() > ever_sent_) {
    return because(cause::BadResponse{reply.header.opcode.value(), unacked_.value()});
  }
  SOFTHCA_TRY(connection_.check_segmentation(reply));

  const std::uint64_t offset = std::uint64_t{unacked_.since(request.first_psn)} * connection_.mtu;
  const std::uint64_t remaining = verb.kind == Kind::kRead ? request.length - offset : 0;
  const std::uint64_t due = std::min(remaining, std::uint64_t{reply.packets()} * connection_.mtu);
  if (reply.payload.size() != due) return because(cause::LengthMismatch{due, reply.payload.size()});
  return {};
}

/// Takes every packet before `end` as executed. Returns false if that passes over a request that
/// has not had its reply, which must then have been lost.
inline bool Requester::acknowledge_until(Psn end) {
  while (unacked_ != end) {
    const SendRequest& request = queue_.oldest();
    if (request.verb().expects_reply()) [[unlikely]] {
      if (!recovering_) {
        ++shard_.counters()[Counter::kImpliedSequenceNaks];
        resend_after_loss();
      }
      return false;
    }
    advance(std::min(request.packets - unacked_.since(request.first_psn), end.since(unacked_)));
  }
  return true;
}

inline void Requester::advance(std::uint32_t packets) {
  unacked_ += packets;
  ever_sent_ -= packets;
  window_->set_in_flight(window_->in_flight() - std::min(window_->in_flight(), packets));
  if (connection_.governor != nullptr) advance_governed(packets);
  retries_spent_ = rnr_retries_spent_ = 0;
  progressed_ = true;
  recovering_ = false;
  peer_expects_.reset();
  if (pause_ == Pause::kReceiverNotReady) [[unlikely]]
    start_ack_timer();
  retire_finished();
  if (window_->in_flight() == 0) next_ = queue_.begin();
}

void Requester::advance_governed(std::uint32_t packets) {
  connection_.governor->on_reached(unacked_);
  connection_.governor->on_acknowledged(packets);
  if (repair_) repair_->on_acknowledged(packets);
}

inline void Requester::retire_finished() {
  while (!is_drained()) {
    const SendRequest& request = queue_.oldest();
    if (unacked_.since(request.first_psn) < request.packets) return;
    if (request.has(IBV_SEND_SIGNALED)) {
      complete_oldest(IBV_WC_SUCCESS, 0);
    } else {
      queue_.retire_silently();
    }
  }
  if (qp_.state() == IBV_QPS_SQD) [[unlikely]]
    qp_.on_drained();
}

// ---- Recovery ----

void Requester::on_timer() {
  const Pause pause = std::exchange(pause_, Pause::kNone);
  if (pause == Pause::kSharedWindow) {
    window_->reclaim_if_stuck();
    // Out of turn, since this is also what restarts the check.
    return transmit();
  }
  if (pause == Pause::kNone && window_->in_flight() != 0) {
    // Hardware would answer for a process that is stopped, so its silence is no failure.
    if (progressed_ || connection_.link->peer_state() == PeerState::kBehind) {
      return start_ack_timer();
    }
    ++shard_.counters()[Counter::kAckTimeouts];
    resend_after_loss(true);
  }
  qp_.transmit();
}

void Requester::on_not_ready(wire::Syndrome syndrome) {
  ++shard_.counters()[Counter::kRnrNaksReceived];
  if (pause_ == Pause::kReceiverNotReady) return;
  const Duration delay = syndrome.not_ready_delay();
  const std::uint8_t limit = qp_.attributes().rnr_retry;
  if (limit != kRnrRetryForEver && rnr_retries_spent_++ >= limit) {
    return fail_oldest(IBV_WC_RNR_RETRY_EXC_ERR,
                       cause::ReceiverNotReady{connection_.peer_qp.value(), limit + 1U,
                                               static_cast<std::uint64_t>(delay / 1us)});
  }
  if (limit == kRnrRetryForEver) note_endless_wait();
  // The peer is there, so earlier silences no longer count against it.
  retries_spent_ = 0;
  go_back();
  pause(Pause::kReceiverNotReady, delay);
}

/// Such a wait has no count to keep, so the count says only whether it has begun.
void Requester::note_endless_wait() {
  const Instant time = shard_.environment().timestamp();
  if (std::exchange(rnr_retries_spent_, 1) == 0) waiting_since_ = time;
  if (waiting_since_ == kNever || time - waiting_since_ < shard_.scale(kPatienceWithReceiver))
    return;
  const auto waited_ms =
      static_cast<std::uint64_t>((time - std::exchange(waiting_since_, kNever)) / 1ms);
  qp_.report({.cause = cause::ReceiverStalled{connection_.peer_qp.value(), waited_ms},
              .request = facts_of(queue_.oldest())});
}

void Requester::on_fatal_nak(wire::Syndrome syndrome) {
  if (peer_cause_ && is_diagnosis(*peer_cause_)) peer_cause_.reset();
  const Cause unexplained = cause::UnexplainedNak{connection_.peer_qp.value(), syndrome.value()};
  fail_oldest(status_of(syndrome.nak_code()), peer_cause_.value_or(unexplained),
              peer_cause_.has_value());
}

void Requester::resend_after_loss(bool timed_out) {
  // Seven means "for ever" only for RNR retries. Here it is an ordinary count.
  if (retries_spent_ >= qp_.attributes().retry_cnt) {
    const Cause cause = exhaustion_cause();
    return fail_oldest(IBV_WC_RETRY_EXC_ERR, cause,
                       peer_cause_ && peer_cause_->number() == cause.number());
  }
  ++retries_spent_;
  // What the peer said of an earlier silence need not hold for this one.
  if (peer_cause_ && is_diagnosis(*peer_cause_)) peer_cause_.reset();
  if (timed_out && retries_spent_ == qp_.attributes().retry_cnt) {
    ask_why_silent(connection_, unacked_, ever_sent_);
  }
  if (connection_.governor != nullptr) {
    const std::uint32_t lost = window_->in_flight();
    connection_.governor->on_loss({lost, lost, timed_out ? retries_spent_ : 0U});
    Repair& mender = repair();
    if (timed_out) mender.on_timeout();
  }
  go_back();
  timer_.stop();
  pause_ = Pause::kNone;
}

Cause Requester::exhaustion_cause() const {
  const std::uint32_t peer = connection_.peer_qp.value();
  const std::uint32_t attempts = retries_spent_ + 1;
  if (connection_.link->peer_state() == PeerState::kGone) {
    return cause::PeerProcessGone{peer, attempts};
  }
  if (peer_cause_ && is_diagnosis(*peer_cause_)) return *peer_cause_;
  if (peer_expects_) {
    return cause::OutOfSequence{peer, peer_expects_->value(), unacked_.value()};
  }
  return cause::NoAnswer{peer, unacked_.value(), attempts};
}

void Requester::go_back() {
  window_->set_in_flight(0);
  replies_awaited_ = 0;
  next_ = queue_.begin();
  recovering_ = true;
  if (connection_.governor != nullptr) connection_.governor->forget_timed_packets();
  if (repair_) repair_->on_going_back();
}

Repair& Requester::repair() {
  if (!repair_) repair_ = std::make_unique<Repair>(*this, *connection_.governor, shard_.timers());
  return *repair_;
}

/// A program that wants no retries, or no timeout, gets nothing in their place.
bool Requester::may_probe() const {
  return qp_.attributes().retry_cnt != 0 && qp_.attributes().timeout != 0;
}

std::uint32_t Requester::resend(std::uint32_t position) {
  const Psn psn = unacked_ + position;
  // Requests that have begun are in the order of their PSNs.
  const Psn base = queue_.oldest().first_psn;
  const auto offsets = std::views::iota(0U, started_ - queue_.begin());
  const std::uint32_t index =
      queue_.begin() + *std::ranges::partition_point(offsets, [&](auto i) {
        const SendRequest& request = queue_[queue_.begin() + i];
        return request.first_psn.since(base) + request.packets <= psn.since(base);
      });
  const SendRequest& request = queue_[index];
  const Piece piece = piece_at(request, psn.since(request.first_psn));

  // A fault is the fault of this request, and not of the one that was to be sent next.
  const std::uint32_t resume_at = std::exchange(next_, index);
  const bool is_sent = send_piece(request, piece, true);
  if (!queue_.empty()) next_ = resume_at;
  if (!is_sent) return 0;
  connection_.governor->on_sent(piece.payload_size);
  connection_.governor->count_resent(piece.packets);
  return piece.packets;
}

void Requester::pause(Pause reason, Duration duration) {
  pause_ = reason;
  timer_.start(duration);
}

void Requester::start_ack_timer() {
  pause_ = Pause::kNone;
  progressed_ = false;
  if (const std::uint8_t code = qp_.attributes().timeout; code != 0) {
    timer_.start(shard_.scale(std::max(decode_timeout(code), kShortestAckTimeout)));
  } else {
    timer_.stop();
  }
}

// ---- Completion ----

/// Fails the request at `next_`. Completions are in order, so while earlier requests are
/// outstanding this does nothing, and the fault is found again once they are complete.
bool Requester::fail_in_turn(ibv_wc_status status, const Cause& cause) {
  if (next_ == queue_.begin()) fail_oldest(status, cause);
  return false;
}

void Requester::fail_oldest(ibv_wc_status status, const Cause& cause, bool found_by_peer) {
  ++shard_.counters()[Counter::kRequesterErrors];
  qp_.report({.status = status,
              .cause = cause,
              .found_by_peer = found_by_peer,
              .request = facts_of(queue_.oldest())});
  complete_oldest(status, cause.number());
  qp_.fail_sending(cause);
}

inline void Requester::complete_oldest(ibv_wc_status status, std::uint32_t vendor_err) {
  const SendRequest& request = queue_.oldest();
  Completion& completion = completions_.next();
  completion.wc = {.wr_id = request.wr_id,
                   .status = status,
                   .opcode = request.verb().completion,
                   .vendor_err = vendor_err,
                   .byte_len = static_cast<std::uint32_t>(request.length),
                   .qp_num = connection_.self.qp.value()};
  queue_.retire(completion);
  shard_.publish(completions_, status != IBV_WC_SUCCESS);
}

void Requester::flush() {
  while (!queue_.empty()) {
    complete_oldest(IBV_WC_WR_FLUSH_ERR, qp_.note_flush(facts_of(queue_.oldest())));
  }
  next_ = started_ = queue_.end();
  ever_sent_ = replies_awaited_ = 0;
  retries_spent_ = rnr_retries_spent_ = 0;
  recovering_ = false;
  pause_ = Pause::kNone;
  timer_.stop();
  peer_expects_.reset();
  peer_cause_.reset();
  sabotage_.reset();
  if (window_) window_->set_in_flight(0);
  if (repair_) repair_->on_going_back();
}

}  // namespace softhca::transport
