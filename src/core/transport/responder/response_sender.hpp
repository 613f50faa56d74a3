#pragma once

#include "core/lossy/held_packets.hpp"
#include "core/transport/responder/async_executor.hpp"

namespace softhca::transport {

/// How far a responder has got with its requests, which is what its responses tell of.
struct Execution {
  Psn expected;
  /// A plain ACK names the PSN before this. Linux would take one that names a read or an atomic as
  /// its completion.
  Psn end_of_placed;
  std::uint32_t message_count = 0;
  /// The responder is between messages, holds nothing, and has no refusal or acknowledgement to
  /// send. It then need not ask about those things again for each request.
  bool is_settled = false;
  /// Present while any packet is held.
  std::unique_ptr<HeldPackets> held;
  /// Present in an XRC receive QP, whose requests do not land in `placement`, and after a flush.
  std::unique_ptr<AsyncExecutor> async;
  Placement placement;

  bool is_waiting() const { return async && async->is_waiting(); }
};

/// Sends a responder's replies, and after them the one ACK or NAK that is due.
class ResponseSender {
 public:
  ResponseSender(QueuePair& qp, Execution& execution);

  ReplyQueue& replies() { return replies_; }
  bool is_due() const { return due_.has_value(); }
  /// Replaces the ACK or NAK that is due.
  void set_due(std::optional<wire::Syndrome> syndrome) { due_ = syndrome; }
  /// Makes a fatal NAK due for the request at `psn`.
  void refuse(const Rejection& rejection, Psn psn);
  bool has_refused() const { return fatal_.has_value(); }
  /// The acknowledgement that is due, if one is, tells of a congestion mark.
  void echo_mark() { signals_ = due_ ? std::uint8_t{wire::kCongestionEcho} : signals_; }
  void on_duplicate_request() { is_asked_again_ = true; }

  /// Sends what is due, as far as the link allows. Returns the reason for a fatal NAK once that has
  /// left. The queue pair fails only then, so that earlier reads are answered first.
  std::optional<Rejection> transmit();
  /// Whether anything is due, or lies unread in the ring.
  bool has_undelivered();
  /// Sends the last acknowledgement, and forgets everything else that is due.
  void stop();

 private:
  struct Fatal {
    Rejection rejection;
    Psn psn;
    /// Sent again each time, the explanation could keep the NAK from a busy link for ever.
    bool is_explained = false;
  };

  enum class Fetch : std::uint8_t {
    kDone,
    kAwaited,  ///< Another process is being asked.
    kFailed,
  };

  bool may_reply();
  Fetch fetch(Reply& reply, MutableBytes piece);
  Fetch fetch_through_xrc(Reply& reply, MutableBytes piece);
  Fetch give_up(Reply& reply, const Rejection& rejection);
  // These return whether the link had room.
  bool send_reply(Reply& reply);
  bool send_acknowledgement();
  bool send_gap_report(wire::Header header);
  std::uint8_t* begin(const wire::Header& header, std::uint32_t payload_size);
  void commit(std::uint32_t payload_size);

  QueuePair& qp_;
  Shard& shard_;
  const QpContext& context_;
  Execution& execution_;
  bool is_asked_again_ = false;
  /// The wire::Signal bits of the next acknowledgement.
  std::uint8_t signals_ = 0;
  std::optional<wire::Syndrome> due_;
  /// The position in the ring after the latest answer.
  std::uint32_t end_in_ring_ = 0;
  ReplyQueue replies_;
  std::optional<Fatal> fatal_;
};

}  // namespace softhca::transport
