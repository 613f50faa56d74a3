// What a requester sends, and in which order.
#include "core/transport/requester/ring_sending.hpp"

namespace softhca::transport {
namespace {

/// A lossless link needs no window but a part of the sequence space.
constexpr std::uint32_t kMostInFlight = 1 << 21;

}  // namespace

void Requester::transmit() {
  if (pause_ == Pause::kReceiverNotReady) [[unlikely]]
    return;
  context_.is_on_ring ? send_on_ring() : send_over_any_link();
}

[[gnu::flatten]] void Requester::send_on_ring() {
  RingLink& ring = *context_.ring;
  const std::uint32_t start = ring.position();
  if (queue().end() - next_ > 1) ring.stage();
  for (bool goes_on = true; goes_on && next_ != queue().end();)
    goes_on = send_settled() || send_unsettled(ring);
  // With nothing new, the reader is left asleep.
  ring.position() != start ? ring.publish() : ring.unstage();
  assert_invariants();
}

[[gnu::noinline, gnu::flatten]] void Requester::send_over_any_link() {
  if (!context_.is_reliable()) return send_unreliably();
  for (bool goes_on = true; goes_on && next_ != queue().end();)
    goes_on = start_and_send(*context_.link, queue()[next_]);
  assert_invariants();
}

[[gnu::noinline, gnu::flatten]] bool Requester::send_unsettled(RingLink& ring) {
  unsettle();
  const bool goes_on = start_and_send(ring, queue()[next_]);
  if (goes_on) settle_if_possible();
  return goes_on;
}

[[gnu::noinline, gnu::flatten]] bool Requester::send_settled_atomic(SendRequest& request) {
  const auto gather_nothing = [](auto&&...) { return true; };
  if (request.length != kWordSize || !send_whole(request, wire::Kind::kAtomic, gather_nothing))
    return false;
  replies_awaited_ = 1;
  settlement_ = Settlement::kButForAtomic;
  return true;
}

inline bool Requester::start(SendRequest& request) {
  if (request.has(IBV_SEND_FENCE) && replies_awaited_ != 0) [[unlikely]]
    return false;
  if (!requests_.start(request, next_psn())) return false;
  if (request.verb.kind == wire::Kind::kRead) {
    request.piece_bits =
        lossy_ ? lossy_->window().read_piece_bits() : std::countr_zero(kMostInFlight);
  }
  return true;
}

/// With no acknowledgements to wait for, a request is complete once it has left.
inline void Requester::send_unreliably() {
  for (; !queue().empty(); next_ = queue().begin()) {
    SendRequest& request = queue().oldest();
    if (is_drained() && !start(request)) return;
    if (request.packets != 0) {
      if (qp_.type() == IBV_QPT_UD) qp_.address_to(request.datagram.path, request.datagram.qp);
      CongestionState* congestion = context_.congestion;
      if (congestion != nullptr && !congestion->may_send()) return;
      const Piece piece = Piece::at(context_, request, unacked_);
      if (!send(*context_.link, request, piece, {})) return;
      if (congestion != nullptr) congestion->on_sent(piece.payload_size);
      unacked_ += piece.packets;
    }
    requests_.retire_before(unacked_);
  }
}

template <typename AnyLink>
bool Requester::start_and_send(AnyLink& link, SendRequest& request) {
  if (next_ == requests_.unstarted() && !start(request)) return false;
  if (request.packets == 1) [[likely]]
    return send_next(link, request, Piece::whole(request, request.verb.kind, request.first_psn));
  if (request.packets != 0)
    return send_next(link, request, Piece::at(context_, request, unacked_ + in_flight()));
  ++next_;
  requests_.retire_before(unacked_);
  return true;
}

template <typename AnyLink>
bool Requester::send_next(AnyLink& link, const SendRequest& request, const Piece& piece) {
  const bool expects_reply = request.verb.expects_reply();
  // Like hardware, take a depth of 0 to mean 1.
  if (expects_reply &&
      replies_awaited_ >= std::max<std::uint32_t>(context_.attributes.max_rd_atomic, 1))
    return false;
  // With none in flight any number may go, or a long read never could.
  if (in_flight() + piece.packets > kMostInFlight && in_flight() != 0) [[unlikely]]
    return false;

  const bool is_lossy = !std::is_same_v<AnyLink, RingLink> && lossy_;
  if (is_lossy && !is_cleared(piece)) return false;
  const bool ack_requested = piece.is_last ||
                             piece.psn.value() % kAckInterval + piece.packets >= kAckInterval ||
                             (is_lossy && lossy_->needs_acknowledgement(piece.packets));
  // The cursor could overtake a reply, so behind a read or an atomic the peer answers by packet.
  const bool needs_no_packet =
      replies_awaited_ == 0 && (!expects_reply || is_answered_in_slot(piece.kind));
  if (!send(link, request, piece, {ack_requested, needs_no_packet})) [[unlikely]]
    return false;

  if (is_lossy) {
    const bool is_repeated = to_resend_ != 0;
    if (is_repeated) count_resent(piece.packets);
    lossy_->on_sent(piece.payload_size,
                    ack_requested && !is_repeated ? std::optional{piece.psn} : std::nullopt);
    lossy_->note_asking(ack_requested || expects_reply);
    lossy_->window().set_in_flight(in_flight() + piece.packets);
  }
  const std::uint32_t repeated = std::min(to_resend_, piece.packets);
  to_resend_ -= repeated;
  ever_sent_ += piece.packets - repeated;
  replies_awaited_ += expects_reply ? 1 : 0;
  next_ += piece.is_last ? 1 : 0;
  if (!timer_.is_running() || (is_lossy && pause_ != Pause::kNone)) [[unlikely]]
    start_ack_timer();
  return true;
}

/// When this returns false, something is sure to bring us back: an acknowledgement or the timeout,
/// the pacing timer, or the link.
inline bool Requester::is_cleared(const Piece& piece) {
  const LossyDelivery::Clearance clearance = lossy_->clear(piece.packets);
  if (clearance == LossyDelivery::Clearance::kWaitForLink) {
    shard_.wait_for_link(qp_);
    const bool is_idle = in_flight() == 0 && pause_ == Pause::kNone;
    if (is_idle) pause(Pause::kSharedWindow, lossy_->window().time_to_next_check());
  }
  return clearance == LossyDelivery::Clearance::kGo;
}

inline bool Requester::send(RingLink& ring, const SendRequest& request, const Piece& piece,
                            Answer answer) {
  if (!is_open_for(ring, piece) &&
      !ring.open_for_request(context_.path, context_.mtu, context_.path_id, piece.opcode(context_),
                             piece.payload_size)) [[unlikely]] {
    if (ring.is_discarding()) return send(static_cast<Link&>(ring), request, piece, answer);
    shard_.wait_for_link(qp_);
    return false;
  }
  if (write(ring, request, piece, answer, [](auto&&... all) { return gather(all...); }))
    return true;
  fail_to_gather(request);
  return false;
}

bool Requester::send(Link& link, const SendRequest& request, const Piece& piece, Answer answer) {
  constexpr std::uint32_t kUseOwnQueueKey = 1U << 31;
  wire::Header header;
  describe(context_, request, piece, answer.is_requested, header);
  if (lossy_) header.signals = lossy_->signals();
  if (context_.service == wire::Service::kUd) {
    const std::uint32_t key = request.datagram.queue_key;
    header.queue_key = (key & kUseOwnQueueKey) != 0 ? context_.attributes.qkey : key;
  }
  std::uint8_t* payload = context_.begin(header, piece.payload_size);
  if (payload == nullptr) [[unlikely]] {
    shard_.wait_for_link(qp_);
    return false;
  }
  if (!gather(shard_.dma(), context_, request, piece, payload, link.copier())) [[unlikely]] {
    fail_to_gather(request);
    return false;
  }
  link.commit();
  context_.count_sent(piece.packets, piece.payload_size);
  return true;
}

[[gnu::cold, gnu::noinline]] void Requester::fail_to_gather(const SendRequest& request) {
  requests_.fail_in_turn(request, {IBV_WC_LOC_PROT_ERR, shard_.dma().cause()});
}

std::uint32_t Requester::resend(std::uint32_t position) {
  const SendRequest& request = requests_.request_at(unacked_ + position);
  const Piece piece = Piece::at(context_, request, unacked_ + position);
  if (!send(*context_.link, request, piece, {.is_requested = true})) return 0;
  context_.congestion->on_sent(piece.payload_size);
  count_resent(piece.packets);
  return piece.packets;
}

void Requester::count_resent(std::uint32_t packets) {
  context_.congestion->count_resent(packets);
  context_.count(Counter::kResentPackets, packets);
}

}  // namespace softhca::transport
