#pragma once

#include "core/memory/sge_list.hpp"
#include "core/queues/send_request.hpp"
#include "core/transport/qp_context.hpp"

namespace softhca::transport {

/// Cuts send requests into packets, and puts the data of replies into their SGEs. The requester
/// decides what is sent and when.
class Segmenter {
 public:
  /// What one packet, run or read request covers of a request.
  struct Piece {
    std::uint32_t first_packet;
    std::uint32_t packets;
    std::uint32_t payload_size;
    bool is_last;
  };

  Segmenter(Shard& shard, const QpContext& context) : shard_{shard}, context_{context} {}

  Piece piece_at(const SendRequest& request, Psn psn) const;
  /// Returns false if the link is full. `signals` is of wire::Signal.
  Checked<bool> send(const SendRequest& request, const Piece& piece, bool ack_requested,
                     std::uint8_t signals) const;
  /// `reply` must begin at the first PSN of `request` that has not been answered.
  Checked<> check_reply(const Arrival& reply, const SendRequest& request,
                        std::uint32_t unanswered) const;
  Checked<> place_reply(const Arrival& reply, const SendRequest& request) const;

  // The express path. These return false, with nothing changed, if it does not apply.
  bool send_whole(const SendRequest& request, Psn psn, std::uint32_t replies_awaited) const;
  bool place_whole_reply(const Arrival& reply, const SendRequest& request) const;

 private:
  wire::Header header_for(const SendRequest& request, const Piece& piece) const;
  SgeList sges_of(const SendRequest& request) const;
  Access first_sge_of(const SendRequest& request, std::uint32_t rights) const {
    return access_to(request.sges().front(), rights, context_.self);
  }

  Shard& shard_;
  const QpContext& context_;
};

}  // namespace softhca::transport
