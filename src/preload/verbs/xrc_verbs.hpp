// XRC domains, and the receive QPs that belong to them and not to a context.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

inline bool is_xrc_receiver(const ibv_qp* qp) {
  return qp != nullptr && qp->qp_type == IBV_QPT_XRC_RECV;
}

Result<ibv_qp*> create_xrc_receiver(ibv_context* context, ibv_qp_init_attr_ex& wanted);
Result<> modify_xrc_receiver(QueuePair& qp, const ibv_qp_attr& attributes, int mask);
Result<ibv_qp_attr> query_xrc_receiver(QueuePair& qp);
Result<> release_xrc_receiver(QueuePair& qp);

}  // namespace softhca::preload
