// How the responder sends replies, acknowledgements and refusals.
#include "core/transport/diagnosis/explanation.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

wire::Operation reply_operation(const Reply& reply, bool is_last) {
  using enum wire::Operation;
  if (reply.kind == wire::Kind::kAtomic) return kAtomicAcknowledge;
  if (reply.is_at_start) return is_last ? kReadResponseOnly : kReadResponseFirst;
  return is_last ? kReadResponseLast : kReadResponseMiddle;
}

}  // namespace

void Responder::send_nak(wire::Syndrome syndrome) {
  has_sent_nak_ = true;
  due_ = syndrome;
  transmit();
}

[[gnu::noinline]] void Responder::transmit() {
  while (Reply* reply = replies_.next_due()) {
    if (connection_.governor != nullptr && !may_reply()) return;
    if (send_reply(*reply)) continue;
    if (!xrc_ || !xrc_->is_waiting()) shard_.wait_to_answer(qp_);
    return;
  }
  if (!due_) return;
  if (!send_acknowledgement()) return shard_.wait_to_answer(qp_);
  due_.reset();
  if (fatal_) [[unlikely]]
    fail(std::exchange(fatal_, std::nullopt)->rejection);
}

/// Pacing must not look like silence. The peer's timeout is not known, but is usually the same as
/// ours. In case it is shorter, a request that comes again lets one packet go.
bool Responder::may_reply() {
  return std::exchange(is_asked_again_, false) ||
         connection_.governor->may_reply(qp_.ack_timeout() / 4);
}

inline std::optional<Executed<>> Responder::read_piece(const Reply& reply, MutableBytes piece) {
  if (xrc_ && reply.kind == wire::Kind::kRead) [[unlikely]] {
    const std::optional<XrcOutcome> outcome = xrc_->read(reply, piece);
    if (!outcome) return std::nullopt;
    return outcome->map([](std::uint64_t) {});
  }
  const Access rest{reply.key, IBV_ACCESS_REMOTE_READ, reply.address, reply.remaining,
                    target().accessor};
  return placement_.read(rest, piece, connection_.link->streams());
}

bool Responder::send_reply(Reply& reply) {
  const std::uint32_t size = std::min(reply.remaining, connection_.max_payload());
  const bool is_last = size == reply.remaining;
  wire::Header header = connection_.header(reply_operation(reply, is_last), reply.next_psn);
  header.message_count = reply.message_count;
  header.operand = reply.found;
  std::uint8_t* payload = connection_.begin(header, size);
  if (payload == nullptr) return false;

  const auto read = read_piece(reply, {payload, size});
  if (!read) [[unlikely]]
    return false;
  if (!*read) [[unlikely]] {
    // A stray duplicate may come after the requester has finished and the key is rightly gone.
    if (reply.was_answered) {
      reply.is_due = false;
    } else {
      replies_.cancel_all();
      held_.reset();
      fatal_ = {read->error(), reply.next_psn};
      due_ = wire::Syndrome::nak(consequence_of(read->error().fault).nak);
    }
    return true;
  }
  shard_.commit(connection_, size);
  if (connection_.governor != nullptr) connection_.governor->on_replied(size);

  reply.is_at_start = false;
  reply.next_psn += connection_.packets_for(size);
  reply.address += size;
  reply.remaining -= size;
  reply.is_due = !is_last;
  reply.was_answered |= is_last;
  return true;
}

inline bool Responder::send_acknowledgement() {
  if (held_) [[unlikely]]
    return send_gap_report();
  const bool is_ack = due_->type() == wire::Syndrome::Type::kAck;
  wire::Header header =
      connection_.header(wire::Operation::kAcknowledge, is_ack ? last_placed_ : expected_);
  header.syndrome = *due_;
  header.signals = std::exchange(signals_, 0);
  if (*due_ == wire::Syndrome::nak(wire::NakCode::kSequence) && offers_to_hold()) [[unlikely]] {
    header.signals |= wire::kSelectiveRepair;
  }
  header.message_count = message_count_;

  if (fatal_) [[unlikely]]
    header.psn = fatal_->psn;
  if (fatal_ && !fatal_->is_explained) [[unlikely]] {
    wire::Header explanation = header;
    explanation.opcode = wire::kExplanation;
    std::uint8_t* payload = connection_.begin(explanation, kExplanationSize);
    if (payload == nullptr) return false;
    write_explanation(fatal_->rejection.cause, payload);
    shard_.commit(connection_, kExplanationSize);
    fatal_->is_explained = true;
  }
  if (connection_.begin(header, 0) == nullptr) return false;
  shard_.commit(connection_, 0);
  return true;
}

bool Responder::send_gap_report() {
  const GapReport report = held_->report();
  wire::Header header = connection_.header(wire::Operation::kAcknowledge, expected_);
  header.syndrome = wire::Syndrome::nak(wire::NakCode::kSequence);
  header.signals = std::exchange(signals_, 0) | wire::kSelectiveRepair;
  header.message_count = message_count_;
  std::uint8_t* payload = connection_.begin(header, report.size());
  if (payload == nullptr) return false;
  report.write(payload);
  shard_.commit(connection_, report.size());
  return true;
}

void Responder::stop_answering() {
  if (xrc_) xrc_->reset();
  held_.reset();
  replies_.cancel_all();
  // The peer must still hear of what was executed, or it would take a delivered message for lost.
  if (due_) send_acknowledgement();
  due_.reset();
  fatal_.reset();
  has_sent_nak_ = false;
  in_progress_ = wire::Kind::kInvalid;
}

}  // namespace softhca::transport
