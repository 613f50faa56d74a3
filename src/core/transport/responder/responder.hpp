#pragma once

#include "core/transport/responder/response_sender.hpp"

namespace softhca::transport {

/// The half of a queue pair that decides which requests to execute, and what to answer.
class Responder {
 public:
  Responder(QueuePair& qp, const Target& target, bool owns_receives,
            std::unique_ptr<AsyncExecutor> async);

  const Target& target() const { return execution_.placement.target(); }
  Psn expected_psn() const { return execution_.expected; }

  /// Called on the way to RTR.
  void connect(Psn first_psn);
  void set_reply_depth(std::uint32_t depth);

  void receive(const Arrival& request);
  /// For RC. `opcode` is the request's, which a caller may know as a constant. If `by_cursor`,
  /// returns true for a request that has been executed, and sends no ACK.
  bool receive_reliably(const Arrival& request, wire::Opcode opcode, bool by_cursor);
  /// Gives the packet an acknowledgement of its own that echoes the mark, if it asks for one.
  void receive_marked(const Arrival& request);
  void on_outcome(std::uint32_t ticket, const XrcOutcome& outcome, Bytes fetched);

  /// Sends the replies and the acknowledgement that are due, as far as the link allows.
  void transmit();
  /// Whether the requester has anything still to hear.
  bool owes_answer() { return execution_.is_waiting() || sender_.has_undelivered(); }

  /// Completes every receive with WR_FLUSH_ERR, and answers nothing more.
  void flush();
  /// Forgets every receive and the connection.
  void reset();

 private:
  void receive_unreliably(const Arrival& request);
  void receive_datagram(const Arrival& request);
  bool receive_unsettled(const Arrival& request, bool by_cursor);
  void receive_out_of_sequence(const Arrival& request);
  void hold(const Arrival& request);
  void execute_held();
  /// Whether a reliable request is the one to execute now.
  bool is_in_turn(const Arrival& request) const {
    return request.header.psn == execution_.expected && !sender_.has_refused() &&
           !execution_.is_waiting();
  }
  /// If this returns false, the placement has the reason.
  bool passes_inspection(const Arrival& request);
  bool inspect(const Arrival& request);

  bool may_settle();

  bool execute(const Arrival& request, bool by_cursor);
  void execute_with_reply(const Arrival& request);
  bool execute_in_slot(const Arrival& atomic);
  void execute_async(const Arrival& request);
  // `opcode` is the request's.
  bool is_in_order(wire::Opcode opcode);
  bool check(const Arrival& request, wire::Opcode opcode);
  bool place(const Arrival& request, wire::Opcode opcode);
  void count_placed(wire::Opcode opcode, std::uint32_t packets);
  Reply& add_reply(const wire::Header& request, std::uint64_t found);
  void send_reply(const wire::Header& request, std::uint64_t found);
  std::uint32_t reply_packets(const wire::Header& request) const;

  void acknowledge_placed(bool is_requested);
  void acknowledge_soon();
  void send_nak(wire::Syndrome syndrome);
  /// For the reason that the placement has. Returns false.
  bool refuse();
  void refuse(const Rejection& rejection);
  void drop_or_fail(const Arrival& request, const Rejection& rejection);
  void report_drop(const Arrival& request, const Cause& cause);
  void fail(const Rejection& rejection, const Arrival* request = nullptr);
  void stop_answering();
  Placement& placement() { return execution_.placement; }

  QueuePair& qp_;
  Shard& shard_;
  const QpContext& context_;
  /// The kind of the message that has begun and not ended, or kInvalid.
  wire::Kind in_progress_ = wire::Kind::kInvalid;
  /// One NAK is sent for a gap, and then nothing until it is filled.
  bool has_sent_nak_ = false;
  bool owns_receives_;
  ResponseSender sender_;
  Execution execution_;
};

}  // namespace softhca::transport
