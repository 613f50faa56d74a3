// The rules for modifying a queue pair.
#pragma once

#include "base/refusal.hpp"

namespace softhca::transport {

/// Whether a QP of `type` may go between these states naming exactly the attributes in `mask`.
Result<> check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask);

/// Copies the attributes that `mask` names, other than the state.
void merge_attributes(const ibv_qp_attr& from, int mask, ibv_qp_attr& into);

}  // namespace softhca::transport
