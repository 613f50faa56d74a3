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
  if (!is_settled_ || request.length > context_.mtu) [[unlikely]]
    return false;
  const auto send_whole = [&](wire::Kind kind) {
    RingLink& ring = *context_.ring;
    const Piece piece = Piece::whole(request, kind, next_psn());
    RequestTracker::give_one_psn(request, piece.psn);
    if (!is_open_for(ring, piece) || !write(ring, request, piece, {true, true}, gather_cached))
        [[unlikely]]
      return false;
    requests_.count_started();
    ++ever_sent_;
    ++next_;
    return true;
  };
  // The kind is passed as a constant, which spares the request every test of it.
  if (request.verb.kind == wire::Kind::kSend) [[likely]]
    return send_whole(wire::Kind::kSend);
  return request.verb.kind == wire::Kind::kWrite && send_whole(wire::Kind::kWrite);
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
  ring.prepare_request(answer.is_by_cursor ? this : nullptr, piece.psn + piece.packets);
  Copier* copier = piece.packets == 1 ? nullptr : ring.copier_for(piece.payload_size);
  if (!gather(shard_.dma(), context, request, piece, payload, copier)) [[unlikely]]
    return false;
  ring.commit_request(answer.is_by_cursor, descriptor_size, piece.payload_size);
  context_.count_sent(piece.packets, piece.payload_size);
  return true;
}

}  // namespace softhca::transport
