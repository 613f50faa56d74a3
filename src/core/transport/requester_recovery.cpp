// What the requester does about silence, loss and refusal.
#include <ranges>

#include "core/transport/diagnosis/diagnosis.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

constexpr Duration kPatienceWithReceiver = 2s;
constexpr std::uint8_t kRnrRetryForEver = 7;

ibv_wc_status status_of(wire::NakCode code) {
  switch (code) {
    case wire::NakCode::kInvalidRequest: return IBV_WC_REM_INV_REQ_ERR;
    case wire::NakCode::kRemoteAccess: return IBV_WC_REM_ACCESS_ERR;
    case wire::NakCode::kRemoteOperation: return IBV_WC_REM_OP_ERR;
    case wire::NakCode::kInvalidXrcRequest: return IBV_WC_REM_INV_RD_REQ_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

}  // namespace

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

[[gnu::noinline]] void Requester::start_ack_timer() {
  pause_ = Pause::kNone;
  progressed_ = false;
  if (qp_.attributes().timeout != 0) {
    timer_.start(qp_.ack_timeout());
  } else {
    timer_.stop();
  }
}

}  // namespace softhca::transport
