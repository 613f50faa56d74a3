#pragma once

#include "core/lossy/selective_repeat.hpp"
#include "core/transport/requester/retry_budget.hpp"
#include "core/transport/requester/segmenter.hpp"

namespace softhca::transport {

/// The half of a queue pair that decides which packets of its send requests to send, and when.
///
///     oldest request        next_          first unstarted  end of queue
///     | sent, unanswered    | to be resent | not begun      |
///     unacked_              + in_flight()  + ever_sent_
///
/// After a loss it goes back to `unacked_` and sends everything again, unless SelectiveRepeat can
/// do better.
class Requester final : public SelectiveRepeat::Sender {
 public:
  Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions);

  SendQueue& queue() { return requests_.queue(); }
  CompletionQueue& completions() const { return requests_.completions(); }
  bool is_drained() const { return requests_.is_drained(); }
  Psn next_psn() const { return unacked_ + ever_sent_; }

  /// Called on the way to RTS, and again if the link changes.
  void connect(Psn first_psn);
  /// For a change of link with packets in flight. Nothing if there is no window to move.
  std::optional<std::uint32_t> leave_link();
  void join_link(std::uint32_t in_flight);

  /// Sends what the window and the link allow.
  void transmit();
  void receive(const Arrival& response);
  /// Returns false, with nothing changed, if the response needs receive().
  bool receive_express(const Arrival& response);
  /// Sends what the peer has reported missing. Returns whether none is left.
  bool resend_missing() { return !selective_ || selective_->resend_missing(); }

  /// Completes every request with WR_FLUSH_ERR.
  void flush();
  /// Forgets every request and the connection.
  void reset();

 private:
  /// What the timer is running for, if not for an acknowledgement.
  enum class Pause : std::uint8_t { kNone, kReceiverNotReady, kSharedWindow };
  using Piece = Segmenter::Piece;

  void send_express();
  void send_slow();
  // These return whether they sent the next piece of the request.
  bool send_unreliably(const SendRequest& request);
  bool send_reliably(const SendRequest& request);
  bool send_lossy(const SendRequest& request, const Piece& piece, bool ack_requested);
  bool send_piece(const SendRequest& request, const Piece& piece, bool ack_requested);
  void count_resent(std::uint32_t packets);

  void receive_acknowledgement(const Arrival& response);
  void receive_sequence_nak(const Arrival& nak);
  void receive_rnr_nak(Duration delay);
  void receive_reply(const Arrival& reply);
  bool acknowledge_until(Psn end);
  void advance(std::uint32_t packets);

  void on_timer();
  void resend_after_loss(bool timed_out = false);
  void go_back();
  void pause(Pause reason, Duration duration);
  void start_ack_timer();
  SelectiveRepeat& selective();
  void assert_invariants();

  std::uint32_t ever_sent() const override { return ever_sent_; }
  std::uint32_t resend(std::uint32_t position) override;
  std::optional<Duration> wait_before_probe(Duration patience) const override;
  void count_probe() override;

  QueuePair& qp_;
  Shard& shard_;
  const QpContext& context_;
  RequestTracker requests_;
  Segmenter segmenter_{shard_, context_};

  std::uint32_t next_ = 0;
  Psn unacked_;
  std::uint32_t ever_sent_ = 0;
  std::uint32_t replies_awaited_ = 0;
  Pause pause_ = Pause::kNone;
  /// There has been progress since the timer was started. Progress never touches the timer itself.
  bool progressed_ = false;
  /// We went back, and ignore further news of the same loss until there is progress.
  bool recovering_ = false;
  /// The wire::Signal bits of each request's header.
  std::uint8_t signals_ = 0;
  /// Present on a reliable connection.
  std::optional<SendWindow> window_;
  Timer timer_;
  /// Present once a lossy link has lost something.
  std::unique_ptr<SelectiveRepeat> selective_;
  RetryBudget retries_;
};

}  // namespace softhca::transport
