// How a requester writes to a ring. It is a header so that a post can have all of it inline.
#pragma once

#include "core/transport/ring/ring_link.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {

inline void Requester::transmit_posted() {
  RingLink* ring = context_.ring;
  if (next_ + 1 != queue().end()) [[unlikely]]
    return qp_.transmit();
  if (!send_settled()) [[unlikely]]
    return qp_.transmit();
  ring->wake_reader();
}

inline bool Requester::send_settled() {
  SendRequest& request = queue()[next_];
  if (!is_settled() || request.length > context_.mtu) [[unlikely]]
    return false;
  const wire::Kind kind = request.verb.kind;
  if (kind == wire::Kind::kSend) [[likely]]
    return send_whole(request, wire::Kind::kSend, gather_cached);
  if (kind == wire::Kind::kWrite) return send_whole(request, wire::Kind::kWrite, gather_cached);
  return is_answered_in_slot(kind) && send_settled_atomic(request);
}

template <typename Gather>
bool Requester::send_whole(SendRequest& request, wire::Kind kind, Gather gather) {
  RingLink& ring = *context_.ring;
  const Piece piece = Piece::whole(request, kind, next_psn());
  RequestTracker::give_one_psn(request, piece.psn);
  if (!is_open_for(ring, piece) || !write(ring, request, piece, {true, true}, gather)) [[unlikely]]
    return false;
  requests_.count_started();
  ++ever_sent_;
  ++next_;
  return true;
}

inline bool Requester::is_open_for(const RingLink& ring, const Piece& piece) const {
  return ring.is_open_for_request(context_.path_id, piece.descriptor_size(context_),
                                  piece.payload_size);
}

template <typename Gather>
bool Requester::write(RingLink& ring, const SendRequest& request, const Piece& piece, Answer answer,
                      Gather gather) {
  const QpContext& context = context_;
  const std::size_t descriptor_size = piece.descriptor_size(context);
  std::uint8_t* payload =
      ring.begin_slot(descriptor_size, piece.payload_size, [&](wire::Header& header) {
        describe(context, request, piece, answer.is_requested, header);
      });
  ring.prepare_request(this, piece.psn + piece.packets);
  Copier* copier = piece.packets == 1 ? nullptr : ring.copier_for(piece.payload_size);
  if (!gather(shard_.dma(), context, request, piece, payload, copier)) [[unlikely]]
    return false;
  ring.commit_request(answer.is_by_cursor, descriptor_size, piece.payload_size);
  if (answer.is_by_cursor && piece.kind == wire::Kind::kAtomic) ring.await_found();
  context_.count_sent(piece.packets, piece.payload_size);
  return true;
}

}  // namespace softhca::transport
