#include "core/transport/requester/segmenter.hpp"

namespace softhca::transport {
namespace {

bool has_payload(const Verb& verb) {
  return verb.carries_data() || verb.kind == wire::Kind::kAtomicWrite;
}

}  // namespace

Piece Piece::whole(const SendRequest& request) {
  assert(request.packets == 1);
  const auto size = static_cast<std::uint32_t>(has_payload(request.verb) ? request.length : 0);
  return {request.first_psn, request.verb.only, 0, 1, size, true};
}

Piece Piece::at(const QpContext& context, const SendRequest& request, Psn psn) {
  using enum wire::Operation;
  const Verb& verb = request.verb;
  const std::uint32_t first_packet = psn.since(request.first_psn);
  assert(first_packet < request.packets);

  Piece piece{psn, verb.only, std::uint64_t{first_packet} * context.mtu, 1, 0};
  if (verb.kind == wire::Kind::kRead) {
    // Pieces have fixed boundaries, so that a repeated request lies within the original.
    piece.packets = request.rest_of_piece(first_packet);
  } else if (has_payload(verb)) {
    piece.payload_size =
        std::min<std::uint64_t>(request.length - piece.offset, context.max_payload());
    piece.packets = context.packets_for(piece.payload_size);
  }
  piece.is_last = first_packet + piece.packets == request.packets;

  const bool is_send = verb.kind == wire::Kind::kSend;
  if (verb.carries_data() && first_packet != 0) {
    piece.operation = piece.is_last ? verb.last : is_send ? kSendMiddle : kWriteMiddle;
  } else if (verb.carries_data() && !piece.is_last) {
    piece.operation = is_send ? kSendFirst : kWriteFirst;
  }
  return piece;
}

void describe(const QpContext& context, const SendRequest& request, const Piece& piece,
              wire::Header& header) {
  header.dest_qp = context.peer_qp;
  header.psn = piece.psn;
  header.source_qp = context.self.qp;
  header.immediate = request.immediate;
  header.xrc_srq = request.xrc_srq;
  if (request.verb.kind == wire::Kind::kSend) return;

  header.remote_key = request.remote.key;
  header.length = request.length;
  header.remote_address = request.remote.address;
  if (request.verb.kind == wire::Kind::kWrite) return;

  if (request.verb.kind == wire::Kind::kRead) {
    header.length =
        std::min(request.length - piece.offset, std::uint64_t{piece.packets} * context.mtu);
    header.remote_address = request.remote.address + piece.offset;
  } else if (request.verb.kind == wire::Kind::kAtomic) {
    header.operand = request.remote.operand;
    header.compare = request.remote.compare;
  } else if (request.verb.kind == wire::Kind::kFlush) {
    header.flush_scope = request.remote.flush_scope;
  }
}

bool gather(DmaEngine& dma, const QpContext& context, const SendRequest& request,
            const Piece& piece, std::uint8_t* payload, Copier* copier) {
  if (!request.has(IBV_SEND_INLINE)) {
    return SgeList{request.sges().data(), dma, context.self}.gather(
        piece.offset, {payload, piece.payload_size}, copier);
  }
  return guarded_copy(payload, request.inline_data() + piece.offset, piece.payload_size);
}

Checked<> check_reply(const QpContext& context, const SendRequest& request, const Arrival& reply,
                      std::uint32_t unanswered) {
  using enum wire::Kind;
  const wire::Header& header = reply.header;
  const Verb& verb = request.verb;
  const wire::Kind expected = verb.kind == kAtomic ? kAtomicAcknowledge : kReadResponse;
  if (!verb.expects_reply() || header.opcode.kind() != expected || reply.packets() > unanswered)
      [[unlikely]] {
    return because(cause::BadResponse{header.opcode.value(), header.psn.value()});
  }
  if (!context.is_cut_right(reply, header.opcode)) [[unlikely]]
    return because(cause::MtuMismatch{reply.packet_payload(), context.mtu});

  const std::uint64_t offset = std::uint64_t{header.psn.since(request.first_psn)} * context.mtu;
  const std::uint64_t remaining = verb.kind == kRead ? request.length - offset : 0;
  const std::uint64_t due = std::min(remaining, std::uint64_t{reply.packets()} * context.mtu);
  if (reply.payload.size() != due) [[unlikely]]
    return because(cause::LengthMismatch{due, reply.payload.size()});
  return {};
}

bool place_reply(DmaEngine& dma, const QpContext& context, const SendRequest& request,
                 const Arrival& reply) {
  const std::uint64_t packets_before = reply.header.psn.since(request.first_psn);
  const bool is_atomic = request.verb.kind == wire::Kind::kAtomic;
  return SgeList{request.sges().data(), dma, context.self}.scatter(
      packets_before * context.mtu, is_atomic ? bytes_of(reply.header.operand) : reply.payload);
}

}  // namespace softhca::transport
