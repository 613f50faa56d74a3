#include "core/transport/requester/requester.hpp"

#include "core/transport/diagnosis/diagnosis.hpp"
#include "core/transport/diagnosis/explanation.hpp"
#include "core/transport/ring/ring_link.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

constexpr Duration kPeerStateCheck = 1ms;
constexpr Duration kPatienceWithReceiver = 2s;
constexpr Duration kWaitForRoomToProbe = 10ms;

}  // namespace

Requester::Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions)
    : qp_{qp},
      shard_{qp.shard()},
      context_{qp.context()},
      requests_{qp, std::move(queue), completions},
      timer_{shard_.timers(), [this] { on_timer(); }} {}

void Requester::connect(Psn first_psn) {
  unacked_ = first_psn;
  join_link();
}

void Requester::join_link() {
  unsettle();
  lossy_.reset();
  if (!context_.is_reliable() || context_.congestion == nullptr) return;
  lossy_ =
      std::make_unique<LossyDelivery>(*this, context_.link->account(), context_.mtu,
                                      *context_.congestion, shard_.timers(), context_.link->load());
  lossy_->window().set_in_flight(in_flight());
}

[[gnu::noinline]] void Requester::flush() {
  requests_.flush();
  ever_sent_ = 0;
  go_back();
  retries_ = {};
  recovering_ = false;
  pause_ = Pause::kNone;
  timer_.stop();
  if (context_.ring != nullptr) context_.ring->forget(*this);
}

void Requester::reset() {
  queue().clear();
  flush();
  leave_link();
}

void Requester::assert_invariants() {
  assert(next_ - queue().begin() <= requests_.unstarted() - queue().begin());
  assert(requests_.unstarted() - queue().begin() <= queue().size());
  assert(ever_sent_ >= to_resend_ && (!lossy_ || lossy_->window().in_flight() == in_flight()));
  assert(ever_sent_ == 0 || !is_drained());
  assert(!is_settled() || may_settle());
}

bool Requester::may_settle() {
  return replies_awaited_ == 0 && to_resend_ == 0 && next_ == requests_.unstarted() &&
         context_.is_on_ring && qp_.state() == IBV_QPS_RTS && shard_.inspector() == nullptr &&
         pause_ == Pause::kNone && !recovering_ && retries_.is_whole() &&
         (timer_.is_running() || context_.attributes.timeout == 0);
}

void Requester::settle_if_possible() {
  settlement_ = may_settle() ? Settlement::kSettled : Settlement::kNone;
}

// ---- Responses ----

void Requester::on_executed(Psn end) {
  const std::uint32_t packets = end.since(unacked_);
  // A packet may have told us already.
  if (packets == 0 || packets > ever_sent_) [[unlikely]]
    return;
  if (!is_settled()) [[unlikely]]
    return advance_and_transmit(packets);
  pass(packets, end);
  requests_.retire_started_before(end);
  assert_invariants();
}

[[gnu::flatten]] void Requester::on_found(Psn psn, std::uint64_t found) {
  if (settlement_ != Settlement::kButForAtomic || psn != unacked_ || ever_sent_ != 1) [[unlikely]]
    return receive_found(psn, found);
  const SgeList result{queue().oldest().sges().data(), shard_.dma(), context_.self};
  if (!result.scatter_cached(0, bytes_of(found))) [[unlikely]]
    return receive_found(psn, found);
  replies_awaited_ = 0;
  settlement_ = Settlement::kSettled;
  on_executed(psn + 1);
}

[[gnu::noinline]] void Requester::receive_found(Psn psn, std::uint64_t found) {
  Arrival reply{{context_.header(wire::Operation::kAtomicAcknowledge, psn)}};
  reply.header.operand = found;
  receive(reply);
  settle_if_possible();
}

[[gnu::noinline, gnu::flatten]] void Requester::advance_and_transmit(std::uint32_t packets) {
  advance(packets);
  if (next_ != queue().end()) qp_.transmit();
}

[[gnu::noinline, gnu::flatten]] void Requester::receive(const Arrival& response) {
  using enum wire::Kind;
  unsettle();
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

[[gnu::noinline]] void Requester::receive_sequence_nak(const Arrival& nak) {
  context_.count(Counter::kSequenceNaksReceived);
  retries_.on_sequence_nak(nak.header.psn);
  const bool is_mended = lossy_ && lossy_->on_sequence_nak(nak, unacked_);
  if (!is_mended && !recovering_) resend_after_loss();
}

[[gnu::noinline]] void Requester::receive_rnr_nak(Duration delay) {
  context_.count(Counter::kRnrNaksReceived);
  if (pause_ == Pause::kReceiverNotReady) return;
  if (const auto error = retries_.spend_rnr(context_, delay)) return requests_.fail_oldest(*error);
  const Instant now = shard_.environment().timestamp();
  const Duration patience = shard_.scale(kPatienceWithReceiver);
  if (const auto notice = retries_.note_wait(context_, delay, now, patience)) {
    qp_.report({.cause = *notice, .request = requests_.facts_of_oldest()});
  }
  go_back();
  pause(Pause::kReceiverNotReady, delay);
}

/// A reply is the response to a read, an atomic or a flush.
void Requester::receive_reply(const Arrival& reply) {
  if (!acknowledge_until(reply.header.psn)) return;
  const SendRequest& request = queue().oldest();
  const auto fits = check_reply(context_, request, reply, ever_sent_);
  if (!fits) return requests_.fail_oldest({IBV_WC_BAD_RESP_ERR, fits.error()});
  if (!place_reply(shard_.dma(), context_, request, reply)) {
    return requests_.fail_oldest({IBV_WC_LOC_PROT_ERR, shard_.dma().cause()});
  }

  // After going back we no longer count on the piece, though its packets may still come.
  const std::uint32_t rest =
      request.packets == 1 ? 1 : request.rest_of_piece(unacked_.since(request.first_psn));
  if (reply.packets() >= rest && in_flight() != 0) --replies_awaited_;
  advance(reply.packets());
}

/// Takes every packet before `end` as executed. Returns false if that passes over a request that
/// has not had its reply, which must then have been lost.
inline bool Requester::acknowledge_until(Psn end) {
  while (unacked_ != end) {
    const SendRequest& request = queue().oldest();
    if (request.verb.expects_reply()) [[unlikely]] {
      if (recovering_) return false;
      context_.count(Counter::kImpliedSequenceNaks);
      resend_after_loss();
      return false;
    }
    advance(std::min(request.packets - unacked_.since(request.first_psn), end.since(unacked_)));
  }
  return true;
}

inline void Requester::pass(std::uint32_t packets, Psn end) {
  assert(packets <= ever_sent_ && end == unacked_ + packets);
  unacked_ = end;
  ever_sent_ -= packets;
  progressed_ = true;
}

void Requester::advance(std::uint32_t packets) {
  pass(packets, unacked_ + packets);
  to_resend_ = std::min(to_resend_, ever_sent_);
  if (lossy_) lossy_->on_acknowledged(unacked_, packets);
  retries_.on_progress();
  recovering_ = false;
  if (pause_ == Pause::kReceiverNotReady) [[unlikely]]
    start_ack_timer();
  requests_.retire_before(unacked_);
  if (in_flight() == 0) next_ = queue().begin();
  assert_invariants();
}

// ---- Silence and loss ----

void Requester::on_timer() {
  unsettle();
  const Pause pause = std::exchange(pause_, Pause::kNone);
  const Instant now = shard_.timers().now();
  if (pause == Pause::kSharedWindow && lossy_) {
    lossy_->window().reclaim_if_stuck(context_.link->load(), now);
    // This sends out of turn, since sending is also what restarts the check.
    return transmit();
  }
  if (pause != Pause::kNone || in_flight() == 0) return qp_.transmit();
  if (progressed_) return start_ack_timer();
  // Other QPs can fill the link in mid-message, before the packet that would ask for an answer.
  if (lossy_ && !lossy_->is_owed_answer()) {
    start_ack_timer();
    if (resend(in_flight() - 1) != 0) lossy_->note_asking(true);
    return;
  }

  // This comes first, since a look at the peer's state leaves it a message to read.
  const bool has_ring = context_.ring != nullptr && !context_.ring->is_refused();
  // Hardware would answer for a process that is stopped, so its silence is no failure.
  const PeerState peer = context_.link->peer_state();
  if (peer == PeerState::kBehind) return start_ack_timer();
  if (peer == PeerState::kBeingAsked) return timer_.start(kPeerStateCheck);
  if (lossy_) {
    const SilenceJudge::Verdict verdict =
        lossy_->silence().judge(context_.link->load(), now, shard_.scale(context_.ack_timeout()));
    if (verdict == SilenceJudge::Verdict::kPeerIsBehind) return start_ack_timer();
    if (verdict == SilenceJudge::Verdict::kUndecided) return timer_.start(kPeerStateCheck);
  }
  if (has_ring && peer == PeerState::kUnknown) return probe();
  time_out();
}

/// A ring loses nothing, so silence may only mean that either end is busy. The reply to a probe
/// comes once the peer has read all that we sent, and says whether an answer is still to come.
void Requester::probe() {
  if (!probe_ || probe_->unacked != unacked_) {
    const auto position =
        context_.ring->probe(*this, context_.header(wire::Operation::kAcknowledge, unacked_));
    if (!position) return timer_.start(kWaitForRoomToProbe);
    probe_ = {*position, unacked_};
  }
  start_ack_timer();
}

[[gnu::noinline]] void Requester::on_probe_reply(std::uint32_t position, bool owes_answer) {
  if (!probe_ || probe_->position != position) return;
  const bool is_lost = !owes_answer && probe_->unacked == unacked_;
  probe_.reset();
  if (is_lost) time_out();
}

void Requester::time_out() {
  context_.count(Counter::kAckTimeouts);
  resend_after_loss(true);
  qp_.transmit();
}

[[gnu::noinline]] void Requester::resend_after_loss(bool timed_out) {
  const bool is_excused = lossy_ && lossy_->silence().take_excuse(context_.link->load());
  const auto error = is_excused ? std::nullopt : retries_.spend(context_, unacked_);
  if (error) return requests_.fail_oldest(blame_path(qp_, *error, queue().oldest().length));
  if (timed_out && retries_.is_spent(context_)) ask_why_silent(qp_, unacked_, ever_sent_);
  if (lossy_) lossy_->on_loss(timed_out ? std::max(retries_.spent(), 1U) : 0);
  go_back();
  timer_.stop();
  pause_ = Pause::kNone;
}

void Requester::go_back() {
  unsettle();
  to_resend_ = ever_sent_;
  replies_awaited_ = 0;
  next_ = queue().begin();
  recovering_ = true;
  probe_.reset();
  if (lossy_) lossy_->on_going_back();
}

/// A program that wants no retries, or no timeout, gets no probes in their place.
std::optional<Duration> Requester::wait_before_probe(Duration patience) const {
  if (context_.attributes.retry_cnt == 0 || context_.attributes.timeout == 0) return std::nullopt;
  return shard_.scale(patience);
}

void Requester::count_probe() { context_.count(Counter::kProbes); }

void Requester::pause(Pause reason, Duration duration) {
  pause_ = reason;
  timer_.start(duration);
}

[[gnu::cold, gnu::noinline]] void Requester::start_ack_timer() {
  pause_ = Pause::kNone;
  progressed_ = false;
  if (lossy_) lossy_->silence().restart();
  if (context_.attributes.timeout == 0) return timer_.stop();
  timer_.start(shard_.scale(context_.ack_timeout()));
}

}  // namespace softhca::transport
