#include "core/transport/responder/response_sender.hpp"

#include "core/transport/diagnosis/explanation.hpp"
#include "core/transport/ring/ring_link.hpp"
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

ResponseSender::ResponseSender(QueuePair& qp, Execution& execution)
    : qp_{qp}, shard_{qp.shard()}, context_{qp.context()}, execution_{execution} {}

[[gnu::noinline]] void ResponseSender::refuse(const Rejection& rejection, Psn psn) {
  execution_.held.reset();
  execution_.is_settled = false;
  fatal_ = {rejection, psn};
  due_ = wire::Syndrome::nak(consequence_of(rejection.fault).nak);
}

bool ResponseSender::has_undelivered() {
  if (due_ || replies_.next_due() != nullptr) return true;
  return context_.ring != nullptr && context_.ring->has_unread_before(end_in_ring_);
}

inline std::uint8_t* ResponseSender::begin(const wire::Header& header, std::uint32_t payload_size) {
  if (!context_.is_on_ring) return context_.begin(wire::Header{header}, payload_size);
  return context_.ring->begin_in_place(context_.path, context_.mtu, context_.path_id, header.opcode,
                                       payload_size, [&](wire::Header& place) { place = header; });
}

inline void ResponseSender::commit(std::uint32_t payload_size) {
  context_.link->commit();
  context_.count_sent(context_.packets_for(payload_size), payload_size);
  if (context_.ring != nullptr) end_in_ring_ = context_.ring->position();
}

std::optional<Rejection> ResponseSender::transmit() {
  while (Reply* reply = replies_.next_due()) {
    if (!may_reply()) return std::nullopt;
    if (send_reply(*reply)) continue;
    if (!execution_.is_waiting()) shard_.wait_to_answer(qp_);
    return std::nullopt;
  }
  if (!due_) return std::nullopt;
  if (!send_acknowledgement()) {
    shard_.wait_to_answer(qp_);
    return std::nullopt;
  }
  due_.reset();
  if (!fatal_) return std::nullopt;
  return std::exchange(fatal_, std::nullopt)->rejection;
}

/// Pacing must not look like silence. The peer's timeout is not known, but is usually the same as
/// ours. In case it is shorter, a request that comes again lets one packet go.
inline bool ResponseSender::may_reply() {
  if (context_.congestion == nullptr) return true;
  const bool is_urged = std::exchange(is_asked_again_, false);
  return is_urged || context_.congestion->may_reply(shard_.scale(context_.ack_timeout()) / 4);
}

inline ResponseSender::Fetch ResponseSender::fetch(Reply& reply, MutableBytes piece) {
  if (reply.kind != wire::Kind::kRead) return Fetch::kDone;
  if (context_.service == wire::Service::kXrc) [[unlikely]]
    return fetch_through_xrc(reply, piece);
  const Access rest{reply.key, IBV_ACCESS_REMOTE_READ, reply.address, reply.remaining,
                    context_.self};
  Placement& placement = execution_.placement;
  if (!placement.read(rest, piece, context_.link->copier())) [[unlikely]]
    return give_up(reply, placement.rejection());
  return Fetch::kDone;
}

[[gnu::noinline]] ResponseSender::Fetch ResponseSender::fetch_through_xrc(Reply& reply,
                                                                          MutableBytes piece) {
  const std::optional<XrcOutcome> outcome = execution_.async->read(reply, piece);
  if (!outcome) return Fetch::kAwaited;
  return *outcome ? Fetch::kDone : give_up(reply, outcome->error());
}

[[gnu::cold, gnu::noinline]] ResponseSender::Fetch ResponseSender::give_up(
    Reply& reply, const Rejection& rejection) {
  // A stray duplicate may come after the requester has finished and the key is rightly gone.
  if (reply.was_answered) {
    reply.is_due = false;
  } else {
    replies_.cancel_all();
    refuse(rejection, reply.next_psn);
  }
  return Fetch::kFailed;
}

bool ResponseSender::send_reply(Reply& reply) {
  const std::uint32_t size = context_.next_payload(reply.remaining);
  const bool is_last = size == reply.remaining;
  wire::Header header = context_.header(reply_operation(reply, is_last), reply.next_psn);
  header.message_count = reply.message_count;
  header.operand = reply.found;
  std::uint8_t* payload = begin(header, size);
  if (payload == nullptr) return false;
  if (const Fetch fetched = fetch(reply, {payload, size}); fetched != Fetch::kDone) [[unlikely]]
    return fetched == Fetch::kFailed;
  commit(size);
  if (context_.congestion != nullptr) context_.congestion->on_replied(size);

  reply.is_at_start = false;
  reply.next_psn += context_.packets_for(size);
  reply.address += size;
  reply.remaining -= size;
  reply.is_due = !is_last;
  reply.was_answered |= is_last;
  return true;
}

[[gnu::noinline]] bool ResponseSender::send_acknowledgement() {
  wire::Header header = context_.header(wire::Operation::kAcknowledge, execution_.expected);
  header.syndrome = *due_;
  header.signals = std::exchange(signals_, 0);
  header.message_count = execution_.message_count;
  // There is no gap to report while the next request is here, waiting for its outcome.
  if (execution_.held && !execution_.is_waiting()) return send_gap_report(header);
  if (due_->type() == wire::Syndrome::Type::kAck) header.psn = execution_.end_of_placed - 1;
  if (*due_ == wire::Syndrome::nak(wire::NakCode::kSequence) && context_.offers_to_hold()) {
    header.signals |= wire::kSelectiveRepair;
  }

  if (fatal_) header.psn = fatal_->psn;
  if (fatal_ && !fatal_->is_explained) [[unlikely]] {
    wire::Header explanation = header;
    explanation.opcode = wire::kExplanation;
    std::uint8_t* payload = context_.begin(explanation, kExplanationSize);
    if (payload == nullptr) return false;
    write_explanation(fatal_->rejection.cause, payload);
    commit(kExplanationSize);
    fatal_->is_explained = true;
  }
  if (context_.begin(header, 0) == nullptr) return false;
  commit(0);
  return true;
}

[[gnu::noinline]] bool ResponseSender::send_gap_report(wire::Header header) {
  const GapReport report = execution_.held->report();
  header.syndrome = wire::Syndrome::nak(wire::NakCode::kSequence);
  header.signals |= wire::kSelectiveRepair;
  std::uint8_t* payload = context_.begin(header, report.size());
  if (payload == nullptr) return false;
  report.write(payload);
  commit(report.size());
  return true;
}

void ResponseSender::stop() {
  replies_.cancel_all();
  // The peer must still hear of what was executed, or it would take a delivered message for lost.
  if (due_) send_acknowledgement();
  due_.reset();
  fatal_.reset();
}

}  // namespace softhca::transport
