#include "core/transport/requester.hpp"

#include "core/transport/queue_pair.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {
namespace {

using wire::Kind;
using wire::Operation;

constexpr Duration kStuckWindowCheck = 10ms;
constexpr std::uint32_t kUseOwnQueueKey = 1U << 31;
constexpr std::uint32_t kAtomicSize = 8;

}  // namespace

Requester::Requester(QueuePair& qp, SendQueue queue, CompletionQueue& completions)
    : qp_{qp},
      shard_{qp.shard()},
      connection_{qp.connection()},
      completions_{completions},
      queue_{std::move(queue)},
      timer_{shard_.timers(), [this] { on_timer(); }} {}

void Requester::connect(Psn first_psn) {
  unacked_ = first_psn;
  repair_.reset();
  signals_ = 0;
  if (connection_.is_reliable()) {
    window_.emplace(*connection_.link, connection_.mtu, connection_.governor);
  }
}

std::optional<std::uint32_t> Requester::leave_link() {
  if (!window_) return std::nullopt;
  const std::uint32_t in_flight = window_->in_flight();
  repair_.reset();
  window_.reset();
  return in_flight;
}

void Requester::join_link(std::uint32_t in_flight) {
  connect(unacked_);
  window_->set_in_flight(in_flight);
}

void Requester::reset() {
  queue_.clear();
  flush();
  window_.reset();
  repair_.reset();
}

// ---- Sending ----

[[gnu::noinline]] void Requester::send_with_care() {
  if (pause_ != Pause::kNone && pause_ != Pause::kSharedWindow) return;
  while (next_ != queue_.end()) {
    SendRequest& request = queue_[next_];
    if (next_ == started_ && !start(request)) return;
    if (request.packets == 0) {
      ++next_;
      retire_finished();
    } else if (!(window_ ? send_reliably(request) : send_unreliably(request))) {
      return;
    }
  }
}

/// Does what must happen exactly once for a request, however often it is sent.
inline bool Requester::start(SendRequest& request) {
  if (qp_.state() != IBV_QPS_RTS) return false;
  if (request.has(IBV_SEND_FENCE) && replies_awaited_ != 0) return false;
  if (auto length = check_length(request); !length) [[unlikely]] {
    return fail_in_turn(IBV_WC_LOC_LEN_ERR, length.error());
  }

  const Verb& verb = request.verb();
  request.first_psn = next_psn();
  request.packets = verb.kind <= Kind::kRead ? connection_.packets_for(request.length) : 1;
  if (verb.is_local()) [[unlikely]] {
    // Waiting for the earlier requests means that one which fails leaves the key as it was.
    if (next_ != queue_.begin()) return false;
    KeyTable& keys = shard_.keys();
    const auto done = request.opcode == IBV_WR_BIND_MW
                          ? keys.bind(request.binding, connection_.self)
                          : keys.invalidate(Key{request.immediate}, connection_.self);
    if (!done) return fail_in_turn(IBV_WC_MW_BIND_ERR, done.error());
    request.packets = 0;
  } else if (verb.expects_reply() || request.packets > 1) {
    if (verb.expects_reply()) request.piece_bits = window_->read_piece_bits();
    // The peer must not act on a request whose buffers will turn out to be bad.
    const bool brings_data = verb.kind == Kind::kRead || verb.kind == Kind::kAtomic;
    const auto usable = buffers_of(request).check(brings_data ? IBV_ACCESS_LOCAL_WRITE : 0);
    if (!usable) return fail_in_turn(IBV_WC_LOC_PROT_ERR, usable.error());
  }
  if (shard_.inspector() != nullptr && !passes_inspection(request)) [[unlikely]]
    return false;
  ++started_;
  return true;
}

bool Requester::passes_inspection(const SendRequest& request) {
  if (request.verb().is_local()) return true;
  if (!sabotage_) {
    const bool is_datagram = connection_.service == wire::Service::kUd;
    const auto verdict = shard_.inspector()->judge(
        (is_datagram ? request.datagram.path : connection_.path).destination, connection_.self.qp,
        {connection_.service, request.verb().only});
    if (!verdict) return true;
    sabotage_ = std::make_unique<Inspector::Sabotage>(*verdict);
  }
  const Inspector::Sabotage sabotage = *sabotage_;
  if (sabotage.status) return fail_in_turn(*sabotage.status, sabotage.cause);
  qp_.report_and_fail(sabotage.cause, sabotage.event);
  return false;
}

inline Checked<> Requester::check_length(const SendRequest& request) const {
  const Kind kind = request.verb().kind;
  if ((kind == Kind::kAtomic || kind == Kind::kAtomicWrite) && request.length != kAtomicSize) {
    return because(cause::AtomicLength{request.length});
  }
  const std::uint32_t limit =
      connection_.service == wire::Service::kUd ? connection_.mtu : wire::kMaxMessageSize;
  if (request.length > limit) return because(cause::MessageTooLong{request.length, limit});
  return {};
}

/// With no acknowledgements to wait for, a request is complete once it has left.
bool Requester::send_unreliably(SendRequest& request) {
  if (connection_.service == wire::Service::kUd) {
    qp_.address_to(request.datagram.path, request.datagram.qp);
  }
  Governor* governor = connection_.governor;
  if (governor != nullptr && !governor->may_send()) return false;
  const std::uint32_t sent = unacked_.since(request.first_psn);
  const std::uint64_t offset = std::uint64_t{sent} * connection_.mtu;
  const std::uint32_t size =
      std::min<std::uint64_t>(request.length - offset, connection_.max_payload());
  if (!emit(request, header_for(request, sent, offset + size == request.length), offset, size)) {
    return false;
  }
  if (governor != nullptr) governor->on_sent(size);
  unacked_ += connection_.packets_for(size);
  retire_finished();
  next_ = queue_.begin();
  return true;
}

inline bool Requester::send_reliably(SendRequest& request) {
  const Psn psn = unacked_ + window_->in_flight();
  const Piece piece = piece_at(request, psn.since(request.first_psn));
  const bool expects_reply = request.verb().expects_reply();
  // Like hardware, take a depth of 0 to mean 1.
  const std::uint32_t depth = std::max<std::uint32_t>(qp_.attributes().max_rd_atomic, 1);
  if (expects_reply && replies_awaited_ >= depth) return false;

  const bool ack_requested =
      piece.is_last || psn.value() % kAckInterval + piece.packets >= kAckInterval;
  const bool is_sent =
      connection_.governor != nullptr
          ? send_governed(request, piece, ack_requested)
          : window_->has_room(piece.packets) && send_piece(request, piece, ack_requested);
  if (!is_sent) return false;

  window_->set_in_flight(window_->in_flight() + piece.packets);
  ever_sent_ = std::max(ever_sent_, window_->in_flight());
  replies_awaited_ += expects_reply ? 1 : 0;
  next_ += piece.is_last ? 1 : 0;
  if (!timer_.is_running() || pause_ != Pause::kNone) [[unlikely]]
    start_ack_timer();
  return true;
}

Requester::Piece Requester::piece_at(const SendRequest& request, std::uint32_t first_packet) const {
  const Verb& verb = request.verb();
  std::uint32_t size = 0;
  std::uint32_t packets = 1;
  if (verb.kind == Kind::kRead) {
    // Pieces have fixed boundaries, so that a repeated request lies within the original.
    packets = request.rest_of_piece(first_packet);
  } else if (verb.carries_data() || verb.kind == Kind::kAtomicWrite) {
    const std::uint64_t remaining = request.length - std::uint64_t{first_packet} * connection_.mtu;
    size = std::min<std::uint64_t>(remaining, connection_.max_payload());
    packets = connection_.packets_for(size);
  }
  return {first_packet, packets, size, first_packet + packets == request.packets};
}

bool Requester::send_piece(const SendRequest& request, const Piece& piece, bool ack_requested) {
  const std::uint64_t offset = std::uint64_t{piece.first_packet} * connection_.mtu;
  wire::Header header = header_for(request, piece.first_packet, piece.is_last);
  header.ack_requested = ack_requested;
  if (request.verb().kind == Kind::kRead) {
    header.remote_address += offset;
    header.length =
        std::min(request.length - offset, std::uint64_t{piece.packets} * connection_.mtu);
  }
  return emit(request, header, offset, piece.payload_size);
}

/// When this returns false, something is sure to bring us back: an acknowledgement or the timeout,
/// the pacing timer, or the link.
bool Requester::send_governed(const SendRequest& request, const Piece& piece, bool ack_requested) {
  Governor& governor = *connection_.governor;
  if (!resend_missing() || !window_->has_room(piece.packets) || !governor.may_send()) return false;
  if (!window_->link_has_room(piece.packets)) {
    shard_.wait_for_link(qp_);
    const bool is_idle = window_->in_flight() == 0 && pause_ == Pause::kNone;
    if (is_idle) pause(Pause::kSharedWindow, kStuckWindowCheck);
    return false;
  }
  ack_requested = ack_requested || governor.wants_every_acknowledgement() ||
                  window_->is_filled_by(piece.packets);
  if (!send_piece(request, piece, ack_requested)) return false;

  governor.on_sent(piece.payload_size);
  if (window_->in_flight() < ever_sent_) {
    governor.count_resent(piece.packets);
  } else if (ack_requested) {
    governor.offer_for_timing(request.first_psn + piece.first_packet);
  }
  if (repair_) repair_->keep_watch();
  return true;
}

inline wire::Header Requester::header_for(const SendRequest& request, std::uint32_t first_packet,
                                          bool is_last) const {
  const Verb& verb = request.verb();
  const bool is_send = verb.kind == Kind::kSend;
  Operation operation = verb.only;
  if (verb.carries_data() && first_packet != 0) {
    operation = is_last ? verb.last : is_send ? Operation::kSendMiddle : Operation::kWriteMiddle;
  } else if (verb.carries_data() && !is_last) {
    operation = is_send ? Operation::kSendFirst : Operation::kWriteFirst;
  }

  wire::Header header = connection_.header(operation, request.first_psn + first_packet);
  header.solicited = is_last && request.solicits();
  header.signals = signals_;
  header.immediate = request.immediate;
  header.xrc_srq = request.xrc_srq;
  if (connection_.service == wire::Service::kUd) {
    const std::uint32_t key = request.datagram.queue_key;
    header.queue_key = (key & kUseOwnQueueKey) != 0 ? qp_.attributes().qkey : key;
  } else {
    header.remote_address = request.remote.address;
    header.remote_key = request.remote.key;
    header.length = request.length;
    header.flush_scope = request.remote.flush_scope;
    header.operand = request.remote.operand;
    header.compare = request.remote.compare;
  }
  return header;
}

inline bool Requester::emit(const SendRequest& request, const wire::Header& header,
                            std::uint64_t offset, std::uint32_t size) {
  std::uint8_t* payload = connection_.begin(header, size);
  if (payload == nullptr) [[unlikely]] {
    shard_.wait_for_link(qp_);
    return false;
  }
  if (request.has(IBV_SEND_INLINE)) {
    std::memcpy(payload, request.inline_data() + offset, size);
  } else if (const auto gathered =
                 buffers_of(request).gather(offset, {payload, size}, connection_.link->streams());
             !gathered) [[unlikely]] {
    return fail_in_turn(IBV_WC_LOC_PROT_ERR, gathered.error());
  }
  shard_.commit(connection_, size);
  return true;
}

BufferList Requester::buffers_of(const SendRequest& request) const {
  return {request.buffers(), shard_.dma(), connection_.self};
}

// ---- Completion ----

Failure::Request Requester::facts_of(const SendRequest& request) {
  Failure::Request facts{request.wr_id, static_cast<ibv_wr_opcode>(request.opcode), request.length};
  if (request.verb().is_local()) return facts;
  if (!request.has(IBV_SEND_INLINE) && !request.buffers().empty())
    facts.buffer = request.buffers().front();
  if (request.verb().kind != Kind::kSend) {
    facts.target = {.addr = request.remote.address, .lkey = request.remote.key.value()};
  }
  return facts;
}

/// Fails the request at `next_`. Completions are in order, so while earlier requests are
/// outstanding this does nothing, and the fault is found again once they are complete.
bool Requester::fail_in_turn(ibv_wc_status status, const Cause& cause) {
  if (next_ == queue_.begin()) fail_oldest(status, cause);
  return false;
}

void Requester::fail_oldest(ibv_wc_status status, const Cause& cause, bool found_by_peer) {
  ++shard_.counters()[Counter::kRequesterErrors];
  qp_.report({.status = status,
              .cause = cause,
              .found_by_peer = found_by_peer,
              .request = facts_of(queue_.oldest())});
  complete_oldest(status, cause.number());
  qp_.fail_sending(cause);
}

void Requester::complete_oldest(ibv_wc_status status, std::uint32_t vendor_err) {
  const SendRequest& request = queue_.oldest();
  Completion& completion = completions_.next();
  completion.wc = {.wr_id = request.wr_id,
                   .status = status,
                   .opcode = request.verb().completion,
                   .vendor_err = vendor_err,
                   .byte_len = static_cast<std::uint32_t>(request.length),
                   .qp_num = connection_.self.qp.value()};
  queue_.retire(completion);
  shard_.publish(completions_, status != IBV_WC_SUCCESS);
}

void Requester::flush() {
  while (!queue_.empty()) {
    complete_oldest(IBV_WC_WR_FLUSH_ERR, qp_.note_flush(facts_of(queue_.oldest())));
  }
  next_ = started_ = queue_.end();
  ever_sent_ = replies_awaited_ = 0;
  retries_spent_ = rnr_retries_spent_ = 0;
  recovering_ = false;
  pause_ = Pause::kNone;
  timer_.stop();
  peer_expects_.reset();
  peer_cause_.reset();
  sabotage_.reset();
  if (window_) window_->set_in_flight(0);
  if (repair_) repair_->on_going_back();
}

}  // namespace softhca::transport
