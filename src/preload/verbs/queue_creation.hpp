// Making completion queues, shared receive queues and queue pairs, for the plain verbs and their
// extended forms alike.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

/// Writes back the sizes that were granted. `algorithm` is the congestion control that the program
/// asked for.
Result<ibv_qp*> create_qp(ibv_context* context, ibv_qp_init_attr_ex& wanted,
                          std::optional<std::uint32_t> algorithm = std::nullopt);

}  // namespace softhca::preload
