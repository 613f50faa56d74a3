#include "core/transport/requester/segmenter.hpp"

namespace softhca::transport {

Piece Piece::at(const QpContext& context, const SendRequest& request, Psn psn) {
  using enum wire::Operation;
  const Verb& verb = request.verb;
  const std::uint32_t first_packet = psn.since(request.first_psn);
  assert(first_packet < request.packets);

  Piece piece{psn, verb.kind, verb.only, std::uint64_t{first_packet} * context.mtu, 1, 0};
  if (verb.kind == wire::Kind::kRead) {
    // Pieces have fixed boundaries, so that a repeated request lies within the original.
    piece.packets = request.rest_of_piece(first_packet);
  } else if (has_payload(verb.kind)) {
    piece.payload_size = context.next_payload(request.length - piece.offset);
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

bool gather(DmaEngine& dma, const QpContext& context, const SendRequest& request,
            const Piece& piece, std::uint8_t* payload, Copier* copier) {
  return piece.payload_size == 0 || gather_cached(dma, context, request, piece, payload, copier) ||
         SgeList{request.sges().data(), dma, context.self}.gather(
             piece.offset, {payload, piece.payload_size}, copier);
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
  const std::uint64_t offset =
      std::uint64_t{reply.header.psn.since(request.first_psn)} * context.mtu;
  const bool is_atomic = request.verb.kind == wire::Kind::kAtomic;
  const Bytes data = is_atomic ? bytes_of(reply.header.operand) : reply.payload;
  const SgeList list{request.sges().data(), dma, context.self};
  return data.empty() || list.scatter_cached(offset, data) || list.scatter(offset, data);
}

}  // namespace softhca::transport
