// Finding out why a peer is silent. A reliable packet does not name the QP that sent it, so a host
// that drops one cannot say why. Before its last retry, a requester therefore asks.
//
// The question and the answer both travel as wire::kExplanation, which other RoCE peers drop.
#pragma once

#include "core/transport/qp_context.hpp"

namespace softhca::transport {

/// `in_flight` packets from `oldest` on have had no answer.
void ask_why_silent(const QpContext& context, Psn oldest, std::uint32_t in_flight);

/// Answers `packet` if it is such a question, and returns whether it was. `qp` is the one that it
/// is addressed to, or null.
bool answer_why_silent(Shard& shard, const QueuePair* qp, const Arrival& packet);

/// Whether `cause` is an answer to that question, and not the reason for a NAK.
bool is_diagnosis(const Cause& cause);

}  // namespace softhca::transport
