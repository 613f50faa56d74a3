#include "core/transport/requester/segmenter.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {

using wire::Kind;

Segmenter::Piece Segmenter::piece_at(const SendRequest& request, Psn psn) const {
  const Verb& verb = request.verb();
  const std::uint32_t first_packet = psn.since(request.first_psn);
  assert(first_packet < request.packets);
  std::uint32_t size = 0;
  std::uint32_t packets = 1;
  if (verb.kind == Kind::kRead) {
    // Pieces have fixed boundaries, so that a repeated request lies within the original.
    packets = request.rest_of_piece(first_packet);
  } else if (verb.carries_data() || verb.kind == Kind::kAtomicWrite) {
    const std::uint64_t remaining = request.length - std::uint64_t{first_packet} * context_.mtu;
    size = std::min<std::uint64_t>(remaining, context_.max_payload());
    packets = context_.packets_for(size);
  }
  return {first_packet, packets, size, first_packet + packets == request.packets};
}

Checked<bool> Segmenter::send(const SendRequest& request, const Piece& piece, bool ack_requested,
                              std::uint8_t signals) const {
  const std::uint64_t offset = std::uint64_t{piece.first_packet} * context_.mtu;
  wire::Header header = header_for(request, piece);
  header.ack_requested = ack_requested;
  header.signals = signals;
  if (request.verb().kind == Kind::kRead) {
    header.remote_address += offset;
    header.length = std::min(request.length - offset, std::uint64_t{piece.packets} * context_.mtu);
  }
  const std::uint32_t size = piece.payload_size;
  std::uint8_t* payload = context_.begin(header, size);
  if (payload == nullptr) return false;
  if (request.has(IBV_SEND_INLINE)) {
    std::memcpy(payload, request.inline_data() + offset, size);
  } else {
    SOFTHCA_TRY(sges_of(request).gather(offset, {payload, size}, context_.link->streams()));
  }
  shard_.commit(context_, size);
  return true;
}

inline wire::Header Segmenter::header_for(const SendRequest& request, const Piece& piece) const {
  using enum wire::Operation;
  constexpr std::uint32_t kUseOwnQueueKey = 1U << 31;
  const Verb& verb = request.verb();
  const bool is_send = verb.kind == Kind::kSend;
  wire::Operation operation = verb.only;
  if (verb.carries_data() && piece.first_packet != 0) {
    operation = piece.is_last ? verb.last : is_send ? kSendMiddle : kWriteMiddle;
  } else if (verb.carries_data() && !piece.is_last) {
    operation = is_send ? kSendFirst : kWriteFirst;
  }

  wire::Header header = context_.header(operation, request.first_psn + piece.first_packet);
  header.solicited = piece.is_last && request.solicits();
  header.immediate = request.immediate;
  header.xrc_srq = request.xrc_srq;
  if (context_.service == wire::Service::kUd) {
    const std::uint32_t key = request.datagram.queue_key;
    header.queue_key = (key & kUseOwnQueueKey) != 0 ? context_.attributes.qkey : key;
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

Checked<> Segmenter::check_reply(const Arrival& reply, const SendRequest& request,
                                 std::uint32_t unanswered) const {
  const wire::Header& header = reply.header;
  const Verb& verb = request.verb();
  const Kind expected = verb.kind == Kind::kAtomic ? Kind::kAtomicAcknowledge : Kind::kReadResponse;
  if (!verb.expects_reply() || header.opcode.kind() != expected || reply.packets() > unanswered) {
    return because(cause::BadResponse{header.opcode.value(), header.psn.value()});
  }
  SOFTHCA_TRY(context_.check_segmentation(reply));

  const std::uint64_t offset = std::uint64_t{header.psn.since(request.first_psn)} * context_.mtu;
  const std::uint64_t remaining = verb.kind == Kind::kRead ? request.length - offset : 0;
  const std::uint64_t due = std::min(remaining, std::uint64_t{reply.packets()} * context_.mtu);
  if (reply.payload.size() != due) return because(cause::LengthMismatch{due, reply.payload.size()});
  return {};
}

Checked<> Segmenter::place_reply(const Arrival& reply, const SendRequest& request) const {
  const std::uint64_t packets_before = reply.header.psn.since(request.first_psn);
  const bool is_atomic = request.verb().kind == Kind::kAtomic;
  return sges_of(request).scatter(packets_before * context_.mtu,
                                  is_atomic ? bytes_of(reply.header.operand) : reply.payload);
}

SgeList Segmenter::sges_of(const SendRequest& request) const {
  return {request.sges(), shard_.dma(), context_.self};
}

bool Segmenter::send_whole(const SendRequest& request, Psn psn,
                           std::uint32_t replies_awaited) const {
  const Verb& verb = request.verb();
  if (request.length > context_.mtu || request.has(IBV_SEND_FENCE)) return false;
  const bool is_inline = verb.carries_data() && request.has(IBV_SEND_INLINE);
  if (!is_inline && request.sge_count != 1) return false;
  Access sge;
  Payload payload;
  if (is_inline) {
    payload = Payload{{request.inline_data(), request.length}};
  } else if (verb.carries_data()) {
    sge = first_sge_of(request, 0);
    payload = {shard_.dma(), sge};
  } else {
    const bool is_atomic = verb.kind == Kind::kAtomic && request.length == sizeof(std::uint64_t);
    if (verb.kind != Kind::kRead && !is_atomic) return false;
    if (replies_awaited >= context_.attributes.max_rd_atomic) return false;
    if (!shard_.dma().check(first_sge_of(request, IBV_ACCESS_LOCAL_WRITE))) return false;
  }

  const wire::Header header{.opcode = {wire::Service::kRc, verb.only},
                            .solicited = request.solicits(),
                            .ack_requested = true,
                            .dest_qp = context_.peer_qp,
                            .psn = psn,
                            .remote_key = request.remote.key,
                            .remote_address = request.remote.address,
                            .length = static_cast<std::uint32_t>(request.length),
                            .immediate = request.immediate,
                            .operand = request.remote.operand,
                            .compare = request.remote.compare};
  if (!context_.link->send(context_.path, header, payload, context_.mtu)) return false;
  shard_.counters()[Counter::kSentBytes] += payload.size();
  return true;
}

bool Segmenter::place_whole_reply(const Arrival& reply, const SendRequest& request) const {
  using enum wire::Operation;
  const bool is_atomic = request.verb().kind == Kind::kAtomic;
  const Bytes data = is_atomic ? bytes_of(reply.header.operand) : reply.payload;
  if (!(is_atomic ? reply.payload.empty() : request.verb().kind == Kind::kRead) ||
      reply.header.opcode.operation() != (is_atomic ? kAtomicAcknowledge : kReadResponseOnly) ||
      data.size() != request.length || request.sge_count != 1) {
    return false;
  }
  return shard_.dma().write(first_sge_of(request, IBV_ACCESS_LOCAL_WRITE), 0, data).has_value();
}

}  // namespace softhca::transport
