#pragma once

#include "core/lossy/lossy_delivery.hpp"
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
///
/// On a ring there is usually nothing to wait for, to repeat or to recover from. The requester is
/// then settled, and does not ask about those things again for each request and acknowledgement.
class Requester final : public SelectiveRepeat::Sender {
 public:
  Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions);

  SendQueue& queue() { return requests_.queue(); }
  CompletionQueue& completions() const { return requests_.completions(); }
  bool is_drained() const { return requests_.is_drained(); }
  bool has_been_answered() const { return retries_.has_progressed(); }
  Psn next_psn() const { return unacked_ + ever_sent_; }

  /// Called on the way to RTS.
  void connect(Psn first_psn);
  // Call these around a change of link. Packets may be in flight.
  void leave_link() {
    lossy_.reset();
    probe_.reset();
    unsettle();
  }
  void join_link();

  /// Call when anything changes that may_settle() looks at.
  void unsettle() { settlement_ = Settlement::kNone; }

  /// Sends what the window and the link allow.
  void transmit();
  /// As QueuePair::transmit(), with the first turn of its loop inline. It is in ring_sending.hpp.
  void transmit_posted();
  void receive(const Arrival& response);
  /// Sends what the peer has reported missing. Returns whether none is left.
  bool resend_missing() { return !lossy_ || lossy_->resend_missing(); }

  // For a ring.
  /// The peer has executed the requests before `end`.
  void on_executed(Psn end);
  /// The peer has executed the atomic at `psn`.
  void on_found(Psn psn, std::uint64_t found);
  void on_probe_reply(std::uint32_t position, bool owes_answer);

  /// Completes every request with WR_FLUSH_ERR.
  void flush();
  /// Forgets every request and the connection.
  void reset();

 private:
  /// What the timer is running for, if not for an acknowledgement.
  enum class Pause : std::uint8_t { kNone, kReceiverNotReady, kSharedWindow };

  enum class Settlement : std::uint8_t {
    kNone,
    kSettled,
    kButForAtomic,  ///< It was settled until it sent an atomic, and will be again at the answer.
  };

  /// A question to the peer, which is about the packets from `unacked` on.
  struct Probe {
    std::uint32_t position;
    Psn unacked;
  };

  /// How a piece is to be acknowledged.
  struct Answer {
    bool is_requested = false;
    bool is_by_cursor = false;
  };

  // These are compiled once for a ring, whose calls are inline, and once for any link. They return
  // whether to go on with the next piece.
  template <typename AnyLink>
  bool start_and_send(AnyLink& link, SendRequest& request);
  template <typename AnyLink>
  bool send_next(AnyLink& link, const SendRequest& request, const Piece& piece);
  bool send(Link& link, const SendRequest& request, const Piece& piece, Answer answer);
  bool send(RingLink& ring, const SendRequest& request, const Piece& piece, Answer answer);
  bool send_unsettled(RingLink& ring);

  /// Sends the next request if the requester is settled, and it is an atomic or one packet of data
  /// that gather_cached() can read. Otherwise nothing has changed.
  bool send_settled();
  bool send_settled_atomic(SendRequest& request);
  /// `kind` is the request's, as a constant, which spares it every test of that.
  template <typename Gather>
  bool send_whole(SendRequest& request, wire::Kind kind, Gather gather);
  bool is_open_for(const RingLink& ring, const Piece& piece) const;
  /// The ring must be open for the piece. Returns false if `gather` does.
  template <typename Gather>
  bool write(RingLink& ring, const SendRequest& request, const Piece& piece, Answer answer,
             Gather gather);

  std::uint32_t in_flight() const { return ever_sent_ - to_resend_; }
  bool is_answered_in_slot(wire::Kind kind) const {
    return kind == wire::Kind::kAtomic && context_.service == wire::Service::kRc;
  }
  bool is_settled() const { return settlement_ == Settlement::kSettled; }
  bool may_settle();
  void settle_if_possible();
  void send_on_ring();
  void send_over_any_link();
  void send_unreliably();
  bool start(SendRequest& request);
  bool is_cleared(const Piece& piece);
  void fail_to_gather(const SendRequest& request);
  void count_resent(std::uint32_t packets);

  void receive_acknowledgement(const Arrival& response);
  void receive_sequence_nak(const Arrival& nak);
  void receive_rnr_nak(Duration delay);
  void receive_reply(const Arrival& reply);
  void receive_found(Psn psn, std::uint64_t found);
  bool acknowledge_until(Psn end);
  void pass(std::uint32_t packets, Psn end);
  void advance(std::uint32_t packets);
  void advance_and_transmit(std::uint32_t packets);

  void on_timer();
  void probe();
  void time_out();
  void resend_after_loss(bool timed_out = false);
  void go_back();
  void pause(Pause reason, Duration duration);
  void start_ack_timer();
  void assert_invariants();

  std::uint32_t ever_sent() const override { return ever_sent_; }
  std::uint32_t resend(std::uint32_t position) override;
  std::optional<Duration> wait_before_probe(Duration patience) const override;
  void count_probe() override;

  QueuePair& qp_;
  Shard& shard_;
  const QpContext& context_;
  RequestTracker requests_;

  std::uint32_t next_ = 0;
  Psn unacked_;
  std::uint32_t ever_sent_ = 0;
  std::uint32_t to_resend_ = 0;
  std::uint32_t replies_awaited_ = 0;
  Pause pause_ = Pause::kNone;
  Settlement settlement_ = Settlement::kNone;
  /// There has been progress since the timer was started. Progress never touches the timer itself.
  bool progressed_ = false;
  /// We went back, and ignore further news of the same loss until there is progress.
  bool recovering_ = false;
  /// Present on a reliable connection over a lossy link.
  std::unique_ptr<LossyDelivery> lossy_;
  Timer timer_;
  RetryBudget retries_;
  std::optional<Probe> probe_;
};

}  // namespace softhca::transport
