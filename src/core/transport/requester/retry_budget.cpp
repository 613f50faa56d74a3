#include "core/transport/requester/retry_budget.hpp"

#include "core/transport/diagnosis/diagnosis.hpp"

namespace softhca::transport {
namespace {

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

std::optional<RequestError> RetryBudget::spend(const QpContext& context, Psn unacked) {
  if (is_spent(context)) {
    const Cause cause = exhaustion_cause(context, unacked);
    return {{IBV_WC_RETRY_EXC_ERR, cause, peer_cause_ && peer_cause_->number() == cause.number()}};
  }
  ++retries_spent_;
  // What the peer said of an earlier silence need not hold for this one.
  if (peer_cause_ && is_diagnosis(*peer_cause_)) peer_cause_.reset();
  return std::nullopt;
}

std::optional<RequestError> RetryBudget::spend_rnr(const QpContext& context, Duration delay) {
  // The peer is there, so earlier silences no longer count against it.
  retries_spent_ = 0;
  const std::uint8_t limit = context.attributes.rnr_retry;
  if (limit == kRnrRetryForEver) return std::nullopt;
  ++rnr_retries_spent_;
  if (rnr_retries_spent_ <= limit) return std::nullopt;
  const auto delay_us = static_cast<std::uint64_t>(delay / 1us);
  return {{IBV_WC_RNR_RETRY_EXC_ERR,
           cause::ReceiverNotReady{context.peer_qp.value(), limit + 1U, delay_us}}};
}

std::optional<Cause> RetryBudget::note_wait(const QpContext& context, Duration delay, Instant now,
                                            Duration patience) {
  constexpr Duration kLongPause = 300ms;
  // A receiver that was merely descheduled causes one or two.
  constexpr std::uint8_t kTooManyPauses = 4;
  const std::uint32_t peer = context.peer_qp.value();
  const bool is_new_wait = stall_ == Stall::kNone;
  if (is_new_wait) {
    stall_ = Stall::kBegun;
    stalled_since_ = now;
    if (delay < kLongPause || long_pauses_ == kTooManyPauses) return std::nullopt;
    ++long_pauses_;
    if (long_pauses_ < kTooManyPauses) return std::nullopt;
    return cause::SlowRnrTimer{peer, long_pauses_, static_cast<std::uint64_t>(delay / 1ms)};
  }
  const bool is_endless = context.attributes.rnr_retry == kRnrRetryForEver;
  if (!is_endless || stall_ == Stall::kReported || now - stalled_since_ < patience)
    return std::nullopt;
  stall_ = Stall::kReported;
  return cause::ReceiverStalled{peer, static_cast<std::uint64_t>((now - stalled_since_) / 1ms)};
}

RequestError RetryBudget::error_of_nak(const QpContext& context, wire::Syndrome syndrome) const {
  const ibv_wc_status status = status_of(syndrome.nak_code());
  if (peer_cause_ && !is_diagnosis(*peer_cause_)) return {status, *peer_cause_, true};
  return {status, cause::UnexplainedNak{context.peer_qp.value(), syndrome.value()}};
}

Cause RetryBudget::exhaustion_cause(const QpContext& context, Psn unacked) const {
  const std::uint32_t peer = context.peer_qp.value();
  const std::uint32_t attempts = retries_spent_ + 1;
  if (context.link->peer_state() == PeerState::kGone) return cause::PeerProcessGone{peer, attempts};
  if (peer_cause_ && is_diagnosis(*peer_cause_)) return *peer_cause_;
  if (peer_expects_) return cause::OutOfSequence{peer, peer_expects_->value(), unacked.value()};
  return cause::NoAnswer{peer, unacked.value(), attempts};
}

}  // namespace softhca::transport
