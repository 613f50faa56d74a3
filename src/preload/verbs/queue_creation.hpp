// Making completion queues, shared receive queues and queue pairs, for the plain verbs and their
// extended forms alike.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

Result<ibv_cq*> create_cq(ibv_context* context, const ibv_cq_init_attr_ex& wanted);

// These write back the sizes that were granted.
Result<ibv_srq*> create_srq(ibv_pd* pd, void* srq_context, ibv_srq_attr& sizes,
                            std::optional<adapter::command::CreateSrq::Xrc> xrc);
/// `algorithm` is the congestion control that the program asked for.
Result<ibv_qp*> create_qp(ibv_context* context, ibv_qp_init_attr_ex& wanted,
                          std::optional<std::uint32_t> algorithm = std::nullopt);

}  // namespace softhca::preload
