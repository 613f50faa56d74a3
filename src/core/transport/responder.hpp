#pragma once

#include <optional>

#include "core/transport/connection.hpp"
#include "core/transport/held_packets.hpp"
#include "core/transport/placement.hpp"
#include "core/transport/reply_queue.hpp"
#include "core/transport/xrc/xrc_router.hpp"

namespace softhca::transport {

/// The half of a queue pair that decides which requests to execute, and answers them.
class Responder {
 public:
  Responder(QueuePair& qp, const Target& target, bool owns_receives,
            std::unique_ptr<XrcRouter> xrc);

  const Target& target() const { return placement_.target(); }

  /// Called on the way to RTR.
  void connect(Psn first_psn);
  void set_reply_depth(std::uint32_t depth);
  Psn expected_psn() const { return expected_; }

  void receive(const Arrival& request);
  /// Returns false, with nothing changed, if the request needs receive().
  bool receive_express(const Arrival& request);
  /// Gives the packet an acknowledgement of its own that echoes the mark, if it asks for one.
  void receive_marked(const Arrival& request);

  void on_xrc_outcome(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched);

  /// Sends the replies and the acknowledgement that are due, as far as the link allows.
  void transmit();
  /// The same, and faster if all that is due is a positive acknowledgement.
  void acknowledge();

  /// Completes every receive with WR_FLUSH_ERR, and answers nothing more.
  void flush();
  /// Forgets every receive and the connection.
  void reset();

 private:
  void receive_reliably(const Arrival& request);
  void execute(const Arrival& request);
  void execute_held();
  void hold(const Arrival& request);
  bool offers_to_hold() const;
  void receive_unreliably(const Arrival& request);
  void receive_extended(const Arrival& request);
  void receive_datagram(const Arrival& request);
  void receive_out_of_sequence(const Arrival& request);

  Executed<> check(const Arrival& request) const;
  Executed<> place(const Arrival& request);
  Executed<> accept_for_reply(const Arrival& request);
  Executed<> check_reply_room() const;
  void count_placed(const Arrival& request);
  void acknowledge_placed(const wire::Header& request);
  bool answer_whole(const wire::Header& request);
  Reply& add_reply(const wire::Header& request, std::uint64_t found);
  void answer_now();
  /// Nothing while another process is being asked.
  std::optional<Executed<>> read_piece(const Reply& reply, MutableBytes piece);
  std::uint32_t reply_packets(const wire::Header& request) const;

  void refuse(const Rejection& rejection, Psn psn);
  void drop_or_fail(const Rejection& rejection);
  void fail(const Rejection& rejection);

  bool may_reply();
  // Those that return bool say whether the link had room.
  bool send_reply(Reply& reply);
  bool send_acknowledgement();
  bool send_gap_report();
  void acknowledge_soon();
  void send_nak(wire::Syndrome syndrome);
  void stop_answering();

  QueuePair& qp_;
  Shard& shard_;
  Connection& connection_;

  Psn expected_;
  /// A plain ACK names this. Linux would take one that names a read or atomic as its completion.
  Psn last_placed_;
  std::uint32_t message_count_ = 0;
  /// The kind of the message that has begun and not ended, or kInvalid.
  wire::Kind in_progress_ = wire::Kind::kInvalid;
  /// One NAK is sent for a gap, and then nothing until it is filled.
  bool has_sent_nak_ = false;
  bool is_asked_again_ = false;
  bool owns_receives_;
  /// For the next acknowledgement.
  std::uint8_t signals_ = 0;
  /// What is to be sent once the replies before it have been.
  std::optional<wire::Syndrome> due_;

  /// The queue pair fails only when this NAK has left, so that earlier reads are answered first.
  struct Fatal {
    Rejection rejection;
    Psn psn;
    /// Sent again each time, the explanation could keep the NAK from a busy link for ever.
    bool is_explained = false;
  };
  std::optional<Fatal> fatal_;

  /// Present while any packet is held.
  std::unique_ptr<HeldPackets> held_;
  /// Of an XRC receive QP, whose requests land elsewhere than in `placement_`.
  std::unique_ptr<XrcRouter> xrc_;
  ReplyQueue replies_;
  Placement placement_;
};

}  // namespace softhca::transport
