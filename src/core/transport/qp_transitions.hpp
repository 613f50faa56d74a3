// The rules for modifying a queue pair.
#pragma once

#include "core/errors/refusal.hpp"

namespace softhca::transport {

/// Whether a QP of `type` may go between these states naming exactly the attributes in `mask`.
Result<> check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask);

/// The least mask that takes a QP of `type` to INIT, RTR or RTS from the state before.
int mask_to_reach(ibv_qp_state state, ibv_qp_type type);

/// Copies the attributes that `mask` names, other than the state.
void merge_attributes(const ibv_qp_attr& from, int mask, ibv_qp_attr& into);

}  // namespace softhca::transport
