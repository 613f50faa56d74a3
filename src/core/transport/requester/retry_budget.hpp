#pragma once

#include "core/transport/requester/request_tracker.hpp"

namespace softhca::transport {

/// Counts a requester's retries, and keeps what the peer has said in order to explain a failure.
class RetryBudget {
 public:
  // These return the error of the oldest request if no retry is left.
  std::optional<RequestError> spend(const QpContext& context, Psn unacked);
  std::optional<RequestError> spend_rnr(const QpContext& context, Duration delay);
  std::uint32_t spent() const { return retries_spent_; }
  bool is_spent(const QpContext& context) const {
    // Seven means "for ever" only for RNR retries. Here it is an ordinary count.
    return retries_spent_ >= context.attributes.retry_cnt;
  }
  /// Call after spend_rnr(). Returns what to tell the user of a wait for a receive, if anything:
  /// once that an endless one has lasted beyond `patience`, and once that long pauses recur.
  std::optional<Cause> note_wait(const QpContext& context, Duration delay, Instant now,
                                 Duration patience);

  void on_progress() {
    retries_spent_ = rnr_retries_spent_ = 0;
    stall_ = Stall::kNone;
    has_progressed_ = true;
    peer_expects_.reset();
  }
  bool has_progressed() const { return has_progressed_; }
  /// Whether on_progress() would change nothing.
  bool is_whole() const {
    return has_progressed_ && retries_spent_ == 0 && rnr_retries_spent_ == 0 &&
           stall_ == Stall::kNone && !peer_expects_;
  }
  void on_sequence_nak(Psn expected) { peer_expects_ = expected; }
  void on_explanation(const std::optional<Cause>& cause) { peer_cause_ = cause; }
  RequestError error_of_nak(const QpContext& context, wire::Syndrome syndrome) const;

 private:
  enum class Stall : std::uint8_t { kNone, kBegun, kReported };

  Cause exhaustion_cause(const QpContext& context, Psn unacked) const;

  std::uint8_t retries_spent_ = 0;
  std::uint8_t rnr_retries_spent_ = 0;
  Stall stall_ = Stall::kNone;
  bool has_progressed_ = false;
  std::uint8_t long_pauses_ = 0;
  std::optional<Psn> peer_expects_;
  std::optional<Cause> peer_cause_;
  Instant stalled_since_{};
};

}  // namespace softhca::transport
