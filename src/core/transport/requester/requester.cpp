#include "core/transport/requester/requester.hpp"

#include "core/transport/diagnosis/diagnosis.hpp"
#include "core/transport/diagnosis/explanation.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

constexpr Duration kStuckWindowCheck = 10ms;
constexpr Duration kPeerStateCheck = 1ms;
constexpr Duration kPatienceWithReceiver = 2s;

}  // namespace

Requester::Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions)
    : qp_{qp},
      shard_{qp.shard()},
      context_{qp.context()},
      requests_{qp, std::move(queue), completions},
      timer_{shard_.timers(), [this] { on_timer(); }} {}

void Requester::connect(Psn first_psn) {
  unacked_ = first_psn;
  selective_.reset();
  signals_ = 0;
  if (!context_.is_reliable()) return;
  window_.emplace(context_.link->account(), context_.mtu, context_.congestion);
}

std::optional<std::uint32_t> Requester::leave_link() {
  if (!window_) return std::nullopt;
  const std::uint32_t in_flight = window_->in_flight();
  selective_.reset();
  window_.reset();
  return in_flight;
}

void Requester::join_link(std::uint32_t in_flight) {
  connect(unacked_);
  window_->set_in_flight(in_flight);
}

void Requester::flush() {
  requests_.flush();
  next_ = queue().end();
  ever_sent_ = replies_awaited_ = 0;
  retries_ = {};
  recovering_ = false;
  pause_ = Pause::kNone;
  timer_.stop();
  if (window_) window_->set_in_flight(0);
  if (selective_) selective_->on_going_back();
}

void Requester::reset() {
  queue().clear();
  flush();
  leave_link();
}

inline void Requester::assert_invariants() {
  assert(next_ - queue().begin() <= requests_.unstarted() - queue().begin());
  assert(requests_.unstarted() - queue().begin() <= queue().size());
  assert(ever_sent_ >= (window_ ? window_->in_flight() : 0));
  assert(ever_sent_ == 0 || !is_drained());
}

// ---- Sending ----

[[gnu::hot, gnu::flatten]] void Requester::transmit() {
  send_express();
  if (next_ != queue().end()) send_slow();
  assert_invariants();
}

inline void Requester::send_express() {
  const std::uint32_t waiting = queue().end() - next_;
  if (!qp_.is_express() || next_ != requests_.unstarted() || pause_ != Pause::kNone) return;
  if (!window_->has_room(waiting)) return;
  const Psn first_psn = next_psn();
  std::uint32_t count = 0;
  for (; count != waiting; ++count) {
    SendRequest& request = queue()[next_ + count];
    if (!segmenter_.send_whole(request, first_psn + count, replies_awaited_)) break;
    request.first_psn = first_psn + count;
    request.packets = 1;
    request.piece_bits = 0;
    if (request.verb().expects_reply()) ++replies_awaited_;
  }
  if (count == 0) return;

  requests_.skip_start(count);
  next_ += count;
  ever_sent_ += count;
  window_->set_in_flight(ever_sent_);
  shard_.counters()[Counter::kSentPackets] += count;
  if (!timer_.is_running()) start_ack_timer();
}

[[gnu::noinline, gnu::flatten]] void Requester::send_slow() {
  if (pause_ == Pause::kReceiverNotReady) return;
  while (next_ != queue().end()) {
    SendRequest& request = queue()[next_];
    if (next_ == requests_.unstarted()) {
      if (request.has(IBV_SEND_FENCE) && replies_awaited_ != 0) return;
      if (!requests_.start(next_psn())) return;
      if (request.verb().expects_reply()) request.piece_bits = window_->read_piece_bits();
    }
    if (request.packets == 0) {
      ++next_;
      requests_.retire_before(unacked_);
    } else if (!(window_ ? send_reliably(request) : send_unreliably(request))) {
      return;
    }
  }
}

/// With no acknowledgements to wait for, a request is complete once it has left.
inline bool Requester::send_unreliably(const SendRequest& request) {
  if (qp_.type() == IBV_QPT_UD) qp_.address_to(request.datagram.path, request.datagram.qp);
  CongestionState* congestion = context_.congestion;
  if (congestion != nullptr && !congestion->may_send()) return false;
  const Piece piece = segmenter_.piece_at(request, unacked_);
  if (!send_piece(request, piece, false)) return false;
  if (congestion != nullptr) congestion->on_sent(piece.payload_size);
  unacked_ += piece.packets;
  requests_.retire_before(unacked_);
  next_ = queue().begin();
  return true;
}

inline bool Requester::send_reliably(const SendRequest& request) {
  const Psn psn = unacked_ + window_->in_flight();
  const Piece piece = segmenter_.piece_at(request, psn);
  const bool expects_reply = request.verb().expects_reply();
  // Like hardware, take a depth of 0 to mean 1.
  const std::uint32_t depth = std::max<std::uint32_t>(context_.attributes.max_rd_atomic, 1);
  if (expects_reply && replies_awaited_ >= depth) return false;

  const bool ack_requested =
      piece.is_last || psn.value() % kAckInterval + piece.packets >= kAckInterval;
  const bool is_lossy = context_.congestion != nullptr;
  if (!is_lossy && !window_->has_room(piece.packets)) return false;
  const bool is_sent = is_lossy ? send_lossy(request, piece, ack_requested)
                                : send_piece(request, piece, ack_requested);
  if (!is_sent) return false;

  window_->set_in_flight(window_->in_flight() + piece.packets);
  ever_sent_ = std::max(ever_sent_, window_->in_flight());
  replies_awaited_ += expects_reply ? 1 : 0;
  next_ += piece.is_last ? 1 : 0;
  if (!timer_.is_running() || pause_ != Pause::kNone) start_ack_timer();
  return true;
}

/// When this returns false, something is sure to bring us back: an acknowledgement or the timeout,
/// the pacing timer, or the link.
inline bool Requester::send_lossy(const SendRequest& request, const Piece& piece,
                                  bool ack_requested) {
  CongestionState& congestion = *context_.congestion;
  if (!resend_missing()) return false;
  if (!window_->has_room(piece.packets) || !congestion.may_send()) return false;
  if (!window_->link_has_room(piece.packets)) {
    shard_.wait_for_link(qp_);
    const bool is_idle = window_->in_flight() == 0 && pause_ == Pause::kNone;
    if (is_idle) pause(Pause::kSharedWindow, kStuckWindowCheck);
    return false;
  }
  ack_requested = ack_requested || congestion.wants_every_acknowledgement() ||
                  window_->is_filled_by(piece.packets);
  if (!send_piece(request, piece, ack_requested)) return false;

  congestion.on_sent(piece.payload_size);
  if (window_->in_flight() < ever_sent_) {
    count_resent(piece.packets);
  } else if (ack_requested) {
    congestion.offer_for_timing(request.first_psn + piece.first_packet);
  }
  if (selective_) selective_->keep_watch();
  return true;
}

bool Requester::send_piece(const SendRequest& request, const Piece& piece, bool ack_requested) {
  const Checked<bool> had_room = segmenter_.send(request, piece, ack_requested, signals_);
  if (!had_room) requests_.fail_in_turn(request, {IBV_WC_LOC_PROT_ERR, had_room.error()});
  if (had_room && !*had_room) shard_.wait_for_link(qp_);
  return had_room.value_or(false);
}

std::uint32_t Requester::resend(std::uint32_t position) {
  const SendRequest& request = requests_.request_at(unacked_ + position);
  const Piece piece = segmenter_.piece_at(request, unacked_ + position);
  if (!send_piece(request, piece, true)) return 0;
  context_.congestion->on_sent(piece.payload_size);
  count_resent(piece.packets);
  return piece.packets;
}

void Requester::count_resent(std::uint32_t packets) {
  context_.congestion->count_resent(packets);
  shard_.counters()[Counter::kResentPackets] += packets;
}

// ---- Responses ----

bool Requester::receive_express(const Arrival& response) {
  const wire::Header& header = response.header;
  const std::uint32_t packets = header.psn.since(unacked_) + 1;
  if (packets > window_->in_flight()) return false;
  if (header.opcode.operation() == wire::Operation::kAcknowledge) {
    if (header.syndrome.type() != wire::Syndrome::Type::kAck || replies_awaited_ != 0) return false;
  } else {
    if (packets != 1) return false;
    if (!segmenter_.place_whole_reply(response, queue().oldest())) return false;
    --replies_awaited_;
  }
  advance(packets);
  if (next_ != queue().end()) qp_.transmit();
  return true;
}

void Requester::receive(const Arrival& response) {
  using enum wire::Kind;
  const wire::Header& header = response.header;
  const bool is_sequence_nak = header.opcode.kind() == kAcknowledge &&
                               header.syndrome == wire::Syndrome::nak(wire::NakCode::kSequence);
  if (is_sequence_nak) retries_.on_sequence_nak(header.psn);
  // A sequence NAK names the next PSN, which may be one past all that we have sent.
  if (header.psn.since(unacked_) >= ever_sent_ + (is_sequence_nak ? 1 : 0)) return;

  switch (header.opcode.kind()) {
    case kAcknowledge: receive_acknowledgement(response); break;
    case kExplanation: return retries_.on_explanation(parse_explanation(response.payload));
    default: receive_reply(response);
  }
  if (next_ != queue().end()) qp_.transmit();
}

inline void Requester::receive_acknowledgement(const Arrival& response) {
  using enum wire::Syndrome::Type;
  const wire::Syndrome syndrome = response.header.syndrome;
  if (syndrome.type() == kReserved) return;
  // A NAK acknowledges the packets before the one that it names.
  const bool is_ack = syndrome.type() == kAck;
  const bool is_reached = acknowledge_until(response.header.psn + (is_ack ? 1 : 0));
  if (is_ack || !is_reached || ever_sent_ == 0) return;
  if (syndrome.type() == kReceiverNotReady) return receive_rnr_nak(syndrome.not_ready_delay());
  if (syndrome.nak_code() == wire::NakCode::kSequence) return receive_sequence_nak(response);
  requests_.fail_oldest(retries_.error_of_nak(context_, syndrome));
}

void Requester::receive_sequence_nak(const Arrival& nak) {
  ++shard_.counters()[Counter::kSequenceNaksReceived];
  retries_.on_sequence_nak(nak.header.psn);
  if (signals_ != 0 && !nak.payload.empty()) {
    const std::optional<GapReport> report = GapReport::parse(nak.payload);
    if (!report || report->reach() > ever_sent_) return;
    context_.congestion->on_reached(unacked_ + report->reach());
    return selective().on_report(*report);
  }
  if (context_.repeats_selectively()) signals_ |= nak.header.signals & wire::kSelectiveRepair;
  if (!recovering_) resend_after_loss();
}

void Requester::receive_rnr_nak(Duration delay) {
  ++shard_.counters()[Counter::kRnrNaksReceived];
  if (pause_ == Pause::kReceiverNotReady) return;
  if (const auto error = retries_.spend_rnr(context_, delay)) return requests_.fail_oldest(*error);
  const Instant now = shard_.environment().timestamp();
  if (const auto waited = retries_.note_stall(context_, now, shard_.scale(kPatienceWithReceiver))) {
    const auto waited_ms = static_cast<std::uint64_t>(*waited / 1ms);
    qp_.report({.cause = cause::ReceiverStalled{context_.peer_qp.value(), waited_ms},
                .request = requests_.facts_of_oldest()});
  }
  go_back();
  pause(Pause::kReceiverNotReady, delay);
}

/// A reply is the response to a read, an atomic or a flush.
void Requester::receive_reply(const Arrival& reply) {
  if (!acknowledge_until(reply.header.psn)) return;
  const SendRequest& request = queue().oldest();
  const auto fits = segmenter_.check_reply(reply, request, ever_sent_);
  if (!fits) return requests_.fail_oldest({IBV_WC_BAD_RESP_ERR, fits.error()});
  const auto placed = segmenter_.place_reply(reply, request);
  if (!placed) return requests_.fail_oldest({IBV_WC_LOC_PROT_ERR, placed.error()});

  // After going back we no longer count on the piece, though its packets may still come.
  const std::uint32_t rest = request.rest_of_piece(unacked_.since(request.first_psn));
  if (reply.packets() >= rest && window_->in_flight() != 0) --replies_awaited_;
  advance(reply.packets());
}

/// Takes every packet before `end` as executed. Returns false if that passes over a request that
/// has not had its reply, which must then have been lost.
inline bool Requester::acknowledge_until(Psn end) {
  while (unacked_ != end) {
    const SendRequest& request = queue().oldest();
    if (request.verb().expects_reply()) [[unlikely]] {
      if (recovering_) return false;
      ++shard_.counters()[Counter::kImpliedSequenceNaks];
      resend_after_loss();
      return false;
    }
    advance(std::min(request.packets - unacked_.since(request.first_psn), end.since(unacked_)));
  }
  return true;
}

void Requester::advance(std::uint32_t packets) {
  assert(packets <= ever_sent_);
  unacked_ += packets;
  ever_sent_ -= packets;
  window_->set_in_flight(window_->in_flight() - std::min(window_->in_flight(), packets));
  if (context_.congestion != nullptr) [[unlikely]] {
    context_.congestion->on_acknowledged(unacked_, packets);
    if (selective_) selective_->on_acknowledged(packets);
  }
  retries_.on_progress();
  progressed_ = true;
  recovering_ = false;
  if (pause_ == Pause::kReceiverNotReady) start_ack_timer();
  requests_.retire_before(unacked_);
  if (window_->in_flight() == 0) next_ = queue().begin();
  assert_invariants();
}

// ---- Silence and loss ----

void Requester::on_timer() {
  const Pause pause = std::exchange(pause_, Pause::kNone);
  if (pause == Pause::kSharedWindow) {
    window_->reclaim_if_stuck();
    // This sends out of turn, since sending is also what restarts the check.
    return transmit();
  }
  if (pause == Pause::kNone && window_->in_flight() != 0) {
    if (progressed_) return start_ack_timer();
    // Hardware would answer for a process that is stopped, so its silence is no failure.
    const PeerState peer = context_.link->peer_state();
    if (peer == PeerState::kBehind) return start_ack_timer();
    if (peer == PeerState::kBeingAsked) return timer_.start(kPeerStateCheck);
    ++shard_.counters()[Counter::kAckTimeouts];
    resend_after_loss(true);
  }
  qp_.transmit();
}

void Requester::resend_after_loss(bool timed_out) {
  if (const auto error = retries_.spend(context_, unacked_)) return requests_.fail_oldest(*error);
  if (timed_out && retries_.is_spent(context_)) ask_why_silent(context_, unacked_, ever_sent_);
  if (context_.congestion != nullptr) {
    const std::uint32_t lost = window_->in_flight();
    context_.congestion->on_loss({lost, lost, timed_out ? retries_.spent() : 0U});
    selective().on_loss(timed_out);
  }
  go_back();
  timer_.stop();
  pause_ = Pause::kNone;
}

void Requester::go_back() {
  window_->set_in_flight(0);
  replies_awaited_ = 0;
  next_ = queue().begin();
  recovering_ = true;
  if (context_.congestion != nullptr) context_.congestion->forget_timed_packets();
  if (selective_) selective_->on_going_back();
}

SelectiveRepeat& Requester::selective() {
  if (selective_) return *selective_;
  selective_ =
      std::make_unique<SelectiveRepeat>(*this, *window_, *context_.congestion, shard_.timers());
  return *selective_;
}

/// A program that wants no retries, or no timeout, gets no probes in their place.
std::optional<Duration> Requester::wait_before_probe(Duration patience) const {
  if (context_.attributes.retry_cnt == 0 || context_.attributes.timeout == 0) return std::nullopt;
  return shard_.scale(patience);
}

void Requester::count_probe() { ++shard_.counters()[Counter::kProbes]; }

void Requester::pause(Pause reason, Duration duration) {
  pause_ = reason;
  timer_.start(duration);
}

[[gnu::cold, gnu::noinline]] void Requester::start_ack_timer() {
  pause_ = Pause::kNone;
  progressed_ = false;
  if (context_.attributes.timeout == 0) return timer_.stop();
  timer_.start(shard_.scale(context_.ack_timeout()));
}

}  // namespace softhca::transport
