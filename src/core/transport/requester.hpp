#pragma once

#include <optional>

#include "core/memory/buffer_list.hpp"
#include "core/queues/send_queue.hpp"
#include "core/transport/connection.hpp"
#include "core/transport/inspector.hpp"
#include "core/transport/repair.hpp"
#include "core/transport/send_window.hpp"
#include "core/transport/timer.hpp"

namespace softhca::transport {

class Shard;

/// The half of a queue pair that turns send requests into packets, and responses into completions.
///
///     oldest request        next_          started_         end of queue
///     | sent, unanswered    | to be resent | not begun      |
///     unacked_              + in_flight()  + ever_sent_
///
/// After a loss it goes back to `unacked_` and sends everything again, unless Repair can do
/// better.
class Requester {
 public:
  Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions);

  SendQueue& queue() { return queue_; }
  CompletionQueue& completions() const { return completions_; }

  /// Called on the way to RTS, and again if the link changes.
  void connect(Psn first_psn);
  /// For a change of link with packets in flight. Nothing if there is no window to move.
  std::optional<std::uint32_t> leave_link();
  void join_link(std::uint32_t in_flight);
  Psn next_psn() const { return unacked_ + ever_sent_; }
  /// Whether every request that has been begun is complete.
  bool is_drained() const { return started_ == queue_.begin(); }

  /// Sends what the window and the link allow.
  void transmit();
  void receive(const Arrival& response);
  /// Returns false, with nothing changed, if the response needs receive().
  bool receive_express(const Arrival& response);
  /// Sends what the peer has reported missing. Returns whether none is left.
  bool resend_missing() { return !repair_ || repair_->resend_missing(); }

  /// Completes every request with WR_FLUSH_ERR.
  void flush();
  /// Forgets every request and the connection.
  void reset();

 private:
  friend class Repair;

  /// What the timer is running for, if not for an acknowledgement.
  enum class Pause : std::uint8_t { kNone, kReceiverNotReady, kSharedWindow };

  /// What one packet, run or read request covers of a request.
  struct Piece {
    std::uint32_t first_packet;
    std::uint32_t packets;
    std::uint32_t payload_size;
    bool is_last;
  };

  // The express way.
  void send_express();
  bool send_whole(SendRequest& request, Psn psn);
  bool may_fetch_whole(const SendRequest& request) const;
  bool place_whole_reply(const Arrival& reply);
  /// Null unless the request has one buffer, in a region with these rights.
  Access first_buffer_of(const SendRequest& request, std::uint32_t rights) const;

  // Sending. Those that return bool say whether to go on.
  void send_with_care();
  bool start(SendRequest& request);
  bool passes_inspection(const SendRequest& request);
  Checked<> check_length(const SendRequest& request) const;
  bool send_unreliably(SendRequest& request);
  bool send_reliably(SendRequest& request);
  Piece piece_at(const SendRequest& request, std::uint32_t first_packet) const;
  bool send_piece(const SendRequest& request, const Piece& piece, bool ack_requested);
  bool send_governed(const SendRequest& request, const Piece& piece, bool ack_requested);
  wire::Header header_for(const SendRequest& request, std::uint32_t first_packet,
                          bool is_last) const;
  bool emit(const SendRequest& request, const wire::Header& header, std::uint64_t offset,
            std::uint32_t size);
  BufferList buffers_of(const SendRequest& request) const;

  // Responses.
  void receive_acknowledgement(const Arrival& response);
  void receive_sequence_nak(const Arrival& nak);
  void receive_reply(const Arrival& reply);
  Checked<> check_reply(const Arrival& reply, const SendRequest& request) const;
  bool acknowledge_until(Psn end);
  void advance(std::uint32_t packets);
  void advance_governed(std::uint32_t packets);
  void retire_finished();

  // Recovery.
  void on_timer();
  void on_not_ready(wire::Syndrome syndrome);
  void note_endless_wait();
  void on_fatal_nak(wire::Syndrome syndrome);
  void resend_after_loss(bool timed_out = false);
  void go_back();
  void pause(Pause reason, Duration duration);
  void start_ack_timer();
  Cause exhaustion_cause() const;

  // For Repair.
  Repair& repair();
  Shard& shard() const { return shard_; }
  SendWindow& window() { return *window_; }
  std::uint32_t ever_sent() const { return ever_sent_; }
  bool may_probe() const;
  /// Sends the packet in flight at `position` again. Returns the PSNs that it covers, or 0.
  std::uint32_t resend(std::uint32_t position);

  static Failure::Request facts_of(const SendRequest& request);
  bool fail_in_turn(ibv_wc_status status, const Cause& cause);
  void fail_oldest(ibv_wc_status status, const Cause& cause, bool found_by_peer = false);
  void complete_oldest(ibv_wc_status status, std::uint32_t vendor_err);

  QueuePair& qp_;
  Shard& shard_;
  Connection& connection_;
  CompletionQueue& completions_;
  SendQueue queue_;

  std::uint32_t next_ = 0;
  std::uint32_t started_ = 0;
  Psn unacked_;
  std::uint32_t ever_sent_ = 0;
  std::uint32_t replies_awaited_ = 0;
  std::uint8_t retries_spent_ = 0;
  std::uint8_t rnr_retries_spent_ = 0;
  Pause pause_ = Pause::kNone;
  /// Since the timer was started. Progress only sets this, so it never touches the timer.
  bool progressed_ = false;
  /// We went back, and ignore further news of the same loss until there is progress.
  bool recovering_ = false;
  /// For the header of each request.
  std::uint8_t signals_ = 0;
  /// Present on a reliable connection.
  std::optional<SendWindow> window_;
  Timer timer_;
  /// Present once a lossy link has lost something.
  std::unique_ptr<Repair> repair_;

  /// What the peer last told us, kept to explain a failure.
  std::optional<Psn> peer_expects_;
  std::optional<Cause> peer_cause_;
  /// When the peer first had no receive for a request that may wait for ever.
  Instant waiting_since_{};

  /// The inspector's verdict on the request at `started_`, which may have to wait its turn.
  std::unique_ptr<Inspector::Sabotage> sabotage_;
};

}  // namespace softhca::transport
