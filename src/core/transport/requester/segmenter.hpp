// Cuts send requests into packets, and puts the data of replies into their SGEs. The requester
// decides what is sent and when.
#pragma once

#include "core/memory/sge_list.hpp"
#include "core/queues/send_request.hpp"
#include "core/transport/qp_context.hpp"

namespace softhca::transport {

/// What one packet, run or read request covers of a request.
struct Piece {
  static Piece whole(const SendRequest& request);
  static Piece at(const QpContext& context, const SendRequest& request, Psn psn);

  Psn psn;
  wire::Operation operation;
  /// Of its first byte in the message.
  std::uint64_t offset;
  std::uint32_t packets;
  std::uint32_t payload_size;
  bool is_last;
};

/// Fills in the fields of `header` that count for the piece, except those that ask for an answer.
void describe(const QpContext& context, const SendRequest& request, const Piece& piece,
              wire::Header& header);

/// After a failure, DmaEngine::cause() says why.
[[nodiscard]] bool gather(DmaEngine& dma, const QpContext& context, const SendRequest& request,
                          const Piece& piece, std::uint8_t* payload, Copier* copier);

/// `reply` must begin at the first PSN of `request` that has not been answered.
Checked<> check_reply(const QpContext& context, const SendRequest& request, const Arrival& reply,
                      std::uint32_t unanswered);

/// After a failure, DmaEngine::cause() says why.
[[nodiscard]] bool place_reply(DmaEngine& dma, const QpContext& context, const SendRequest& request,
                               const Arrival& reply);

}  // namespace softhca::transport
