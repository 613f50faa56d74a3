// What the requester does with acknowledgements and replies.
#include "core/transport/diagnosis/explanation.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {

using wire::Kind;

void Requester::receive(const Arrival& response) {
  const wire::Header& header = response.header;
  const bool is_sequence_nak = header.opcode.kind() == Kind::kAcknowledge &&
                               header.syndrome == wire::Syndrome::nak(wire::NakCode::kSequence);
  if (is_sequence_nak) peer_expects_ = header.psn;
  // A sequence NAK names the next PSN, which may be one past all that we have sent.
  if (header.psn.since(unacked_) >= ever_sent_ + (is_sequence_nak ? 1 : 0)) return;

  switch (header.opcode.kind()) {
    case Kind::kAcknowledge: receive_acknowledgement(response); break;
    case Kind::kExplanation: peer_cause_ = parse_explanation(response.payload); return;
    default: receive_reply(response);
  }
  if (next_ != queue_.end()) qp_.transmit();
}

inline void Requester::receive_acknowledgement(const Arrival& response) {
  using Type = wire::Syndrome::Type;
  const wire::Header& header = response.header;
  const wire::Syndrome syndrome = header.syndrome;
  if (syndrome.type() == Type::kAck) [[likely]] {
    acknowledge_until(header.psn + 1);
  } else if (syndrome.type() == Type::kReserved || !acknowledge_until(header.psn) ||
             ever_sent_ == 0) {
    return;
  } else if (syndrome.type() == Type::kReceiverNotReady) {
    on_not_ready(syndrome);
  } else if (syndrome.nak_code() == wire::NakCode::kSequence) {
    receive_sequence_nak(response);
  } else {
    on_fatal_nak(syndrome);
  }
}

void Requester::receive_sequence_nak(const Arrival& nak) {
  ++shard_.counters()[Counter::kSequenceNaksReceived];
  peer_expects_ = nak.header.psn;
  if (signals_ != 0 && !nak.payload.empty()) {
    const std::optional<GapReport> report = GapReport::parse(nak.payload);
    if (!report || report->reach() > ever_sent_) return;
    connection_.governor->on_reached(unacked_ + report->reach());
    return repair().on_report(*report);
  }
  if (connection_.governor != nullptr && connection_.governor->parameters().selective_repair) {
    signals_ |= nak.header.signals & wire::kSelectiveRepair;
  }
  if (!recovering_) resend_after_loss();
}

/// A response to a read, an atomic or a flush.
void Requester::receive_reply(const Arrival& reply) {
  if (!acknowledge_until(reply.header.psn)) return;
  const SendRequest& request = queue_.oldest();
  if (auto fits = check_reply(reply, request); !fits) {
    return fail_oldest(IBV_WC_BAD_RESP_ERR, fits.error());
  }

  const std::uint32_t before = unacked_.since(request.first_psn);
  const Bytes data =
      request.verb().kind == Kind::kAtomic ? bytes_of(reply.header.operand) : reply.payload;
  const auto placed = buffers_of(request).scatter(std::uint64_t{before} * connection_.mtu, data);
  if (!placed) return fail_oldest(IBV_WC_LOC_PROT_ERR, placed.error());

  // After going back we no longer count on the piece, though its packets may still come.
  const bool ends_piece = reply.packets() >= request.rest_of_piece(before);
  if (ends_piece && window_->in_flight() != 0) --replies_awaited_;
  advance(reply.packets());
}

Checked<> Requester::check_reply(const Arrival& reply, const SendRequest& request) const {
  const Verb& verb = request.verb();
  const Kind expected = verb.kind == Kind::kAtomic ? Kind::kAtomicAcknowledge : Kind::kReadResponse;
  if (!verb.expects_reply() || reply.header.opcode.kind() != expected ||
      reply.packets() > ever_sent_) {
    return because(cause::BadResponse{reply.header.opcode.value(), unacked_.value()});
  }
  SOFTHCA_TRY(connection_.check_segmentation(reply));

  const std::uint64_t offset = std::uint64_t{unacked_.since(request.first_psn)} * connection_.mtu;
  const std::uint64_t remaining = verb.kind == Kind::kRead ? request.length - offset : 0;
  const std::uint64_t due = std::min(remaining, std::uint64_t{reply.packets()} * connection_.mtu);
  if (reply.payload.size() != due) return because(cause::LengthMismatch{due, reply.payload.size()});
  return {};
}

/// Takes every packet before `end` as executed. Returns false if that passes over a request that
/// has not had its reply, which must then have been lost.
inline bool Requester::acknowledge_until(Psn end) {
  while (unacked_ != end) {
    const SendRequest& request = queue_.oldest();
    if (request.verb().expects_reply()) [[unlikely]] {
      if (!recovering_) {
        ++shard_.counters()[Counter::kImpliedSequenceNaks];
        resend_after_loss();
      }
      return false;
    }
    advance(std::min(request.packets - unacked_.since(request.first_psn), end.since(unacked_)));
  }
  return true;
}

void Requester::advance(std::uint32_t packets) {
  unacked_ += packets;
  ever_sent_ -= packets;
  window_->set_in_flight(window_->in_flight() - std::min(window_->in_flight(), packets));
  if (connection_.governor != nullptr) advance_governed(packets);
  retries_spent_ = rnr_retries_spent_ = 0;
  progressed_ = true;
  recovering_ = false;
  peer_expects_.reset();
  if (pause_ == Pause::kReceiverNotReady) [[unlikely]]
    start_ack_timer();
  retire_finished();
  if (window_->in_flight() == 0) next_ = queue_.begin();
}

[[gnu::noinline]] void Requester::advance_governed(std::uint32_t packets) {
  connection_.governor->on_reached(unacked_);
  connection_.governor->on_acknowledged(packets);
  if (repair_) repair_->on_acknowledged(packets);
}

void Requester::retire_finished() {
  while (!is_drained()) {
    const SendRequest& request = queue_.oldest();
    if (unacked_.since(request.first_psn) < request.packets) return;
    if (request.has(IBV_SEND_SIGNALED)) {
      complete_oldest(IBV_WC_SUCCESS, 0);
    } else {
      queue_.retire_silently();
    }
  }
  if (qp_.state() == IBV_QPS_SQD) [[unlikely]]
    qp_.on_drained();
}

}  // namespace softhca::transport
