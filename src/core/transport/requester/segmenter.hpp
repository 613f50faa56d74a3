// Cuts send requests into packets, and puts the data of replies into their SGEs. The requester
// decides what is sent and when.
#pragma once

#include "core/memory/sge_list.hpp"
#include "core/queues/send_request.hpp"
#include "core/transport/qp_context.hpp"

namespace softhca::transport {

/// What one packet, run or read request covers of a request.
struct Piece {
  /// `kind` is that of the request, which a caller may know as a constant.
  static Piece whole(const SendRequest& request, wire::Kind kind, Psn psn) {
    assert(kind == request.verb.kind);
    const auto size = static_cast<std::uint32_t>(has_payload(kind) ? request.length : 0);
    return {psn, kind, request.verb.only, 0, 1, size, true};
  }
  static Piece at(const QpContext& context, const SendRequest& request, Psn psn);
  static bool has_payload(wire::Kind kind) {
    using enum wire::Kind;
    return kind == kSend || kind == kWrite || kind == kAtomicWrite;
  }

  wire::Opcode opcode(const QpContext& context) const { return {context.service, operation}; }
  std::size_t descriptor_size(const QpContext& context) const {
    if (kind == wire::Kind::kSend) return wire::kBaseDescriptorSize;
    if (kind == wire::Kind::kWrite && offset == 0) return wire::kRdmaDescriptorSize;
    if (kind == wire::Kind::kAtomic) return wire::kAtomicDescriptorSize;
    return opcode(context).descriptor_size();
  }

  Psn psn;
  wire::Kind kind;
  wire::Operation operation;
  /// Of its first byte in the message.
  std::uint64_t offset;
  std::uint32_t packets;
  std::uint32_t payload_size;
  bool is_last;
};

/// Fills in the fields of `header` that count for the piece.
inline void describe(const QpContext& context, const SendRequest& request, const Piece& piece,
                     bool ack_requested, wire::Header& header) {
  store_unaligned(&header, context.header_start);
  header.opcode = piece.opcode(context);
  header.psn = piece.psn;
  if (!ack_requested) header.ack_requested = false;
  static_assert(offsetof(wire::Header, xrc_srq) - offsetof(wire::Header, immediate) ==
                offsetof(SendRequest, xrc_srq) - offsetof(SendRequest, immediate));
  std::memcpy(&header.immediate, &request.immediate, sizeof(std::uint64_t));
  if (piece.is_last && request.has(IBV_SEND_SOLICITED)) [[unlikely]]
    header.solicited = true;
  if (piece.kind == wire::Kind::kSend) return;

  header.remote_key = request.remote.key;
  header.length = request.length;
  header.remote_address = request.remote.address;
  if (piece.kind == wire::Kind::kRead) {
    header.length =
        std::min(request.length - piece.offset, std::uint64_t{piece.packets} * context.mtu);
    header.remote_address = request.remote.address + piece.offset;
  } else if (piece.kind == wire::Kind::kAtomic) {
    header.operand = request.remote.operand;
    header.compare = request.remote.compare;
  } else if (piece.kind == wire::Kind::kFlush) {
    header.flush_scope = request.remote.flush_scope;
  }
}

/// Copies the payload of a piece. After a failure, DmaEngine::cause() says why.
[[nodiscard]] bool gather(DmaEngine& dma, const QpContext& context, const SendRequest& request,
                          const Piece& piece, std::uint8_t* payload, Copier* copier);

/// The first half of gather(). It fails as SgeList::gather_cached() does.
inline constexpr auto gather_cached = [](DmaEngine& dma, const QpContext& context,
                                         const SendRequest& request, const Piece& piece,
                                         std::uint8_t* payload, Copier* copier) {
  if (request.has(IBV_SEND_INLINE)) [[unlikely]]
    return guarded_copy(payload, request.inline_data() + piece.offset, piece.payload_size);
  return SgeList{request.sges().data(), dma, context.self}.gather_cached(
      piece.offset, {payload, piece.payload_size}, copier);
};

/// `reply` must begin at the first PSN of `request` that has not been answered.
Checked<> check_reply(const QpContext& context, const SendRequest& request, const Arrival& reply,
                      std::uint32_t unanswered);

/// After a failure, DmaEngine::cause() says why.
[[nodiscard]] bool place_reply(DmaEngine& dma, const QpContext& context, const SendRequest& request,
                               const Arrival& reply);

}  // namespace softhca::transport
