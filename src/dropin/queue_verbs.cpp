// Completion queues, shared receive queues and queue pairs.
#include "dropin/event_verbs.hpp"

namespace softhca::dropin {

namespace command = adapter::command;

// ---- Completion queues ----

SOFTHCA_VERB ibv_cq* ibv_create_cq(ibv_context* context, int capacity, void* cq_context,
                                   ibv_comp_channel* channel, int vector) {
  return object_or_null(__func__, [&]() -> Result<ibv_cq*> {
    SOFTHCA_TRY(require(context, "the context"));
    SOFTHCA_TRY(
        check_limit("comp_vector", static_cast<unsigned>(vector), context->num_comp_vectors - 1));
    if (channel != nullptr && (channel->context != context || channel->fd < 0)) {
      return bad_value("the channel", 0, "it is destroyed, or belongs to another context");
    }
    auto cq = std::make_unique<CompletionQueue>();
    const auto created = Context::of(context).execute(command::CreateCq{capacity, false, cq.get()});
    SOFTHCA_TRY(created);
    cq->context = context;
    cq->channel = channel;
    cq->cq_context = cq_context;
    cq->object = created->object;
    cq->cqe = static_cast<int>(created->object->queue.capacity());
    if (channel != nullptr) ++std::atomic_ref{channel->refcnt};
    return hand_over(cq, created->handle);
  });
}

SOFTHCA_VERB int ibv_resize_cq(ibv_cq* cq, int capacity) {
  return error_number(__func__, [&] {
    return execute(cq, command::ResizeCq{handle_of(cq), capacity}).map([&](std::uint32_t granted) {
      cq->cqe = static_cast<int>(granted);
    });
  });
}

SOFTHCA_VERB int ibv_destroy_cq(ibv_cq* cq) {
  return error_number(__func__, [&] {
    return destroy<command::DestroyCq>(cq, [](CompletionQueue& gone) { settle_events(gone); })
        .map([&] {
          if (cq->channel != nullptr) --std::atomic_ref{cq->channel->refcnt};
        });
  });
}

// ---- Shared receive queues ----

SOFTHCA_VERB ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  return object_or_null(__func__, [&]() -> Result<ibv_srq*> {
    SOFTHCA_TRY(require(wanted, "the attributes"));
    auto srq = std::make_unique<SharedReceiveQueue>();
    const auto created = execute(pd, command::CreateSrq{handle_of(pd), wanted->attr, srq.get()});
    SOFTHCA_TRY(created);
    srq->context = pd->context;
    srq->srq_context = wanted->srq_context;
    srq->pd = pd;
    srq->object = created->object;
    const ibv_srq_attr granted = created->object->queue.attributes();
    wanted->attr.max_wr = granted.max_wr;
    wanted->attr.max_sge = granted.max_sge;
    return hand_over(srq, created->handle);
  });
}

SOFTHCA_VERB int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return error_number(__func__, [&]() -> Result<> {
    if ((mask & ~IBV_SRQ_LIMIT) != 0) {
      return bad_value("srq_attr_mask", mask, "as on hardware, only the limit can change");
    }
    if (mask == 0) return {};
    return execute(srq, command::ArmSrq{handle_of(srq), attributes->srq_limit});
  });
}

SOFTHCA_VERB int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return error_number(__func__, [&] {
    return execute(srq, command::QuerySrq{handle_of(srq)}).map([&](const ibv_srq_attr& found) {
      *attributes = found;
    });
  });
}

SOFTHCA_VERB int ibv_destroy_srq(ibv_srq* srq) {
  return error_number(__func__, [&] {
    return destroy<command::DestroySrq>(srq, [](SharedReceiveQueue& gone) { settle_events(gone); });
  });
}

// ---- Queue pairs ----

SOFTHCA_VERB ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  return object_or_null(__func__, [&]() -> Result<ibv_qp*> {
    SOFTHCA_TRY(require(pd, "the protection domain"));
    SOFTHCA_TRY(require(wanted, "the attributes"));
    auto qp = std::make_unique<QueuePair>();
    static_cast<ibv_qp&>(*qp) = {.context = pd->context,
                                 .qp_context = wanted->qp_context,
                                 .pd = pd,
                                 .send_cq = wanted->send_cq,
                                 .recv_cq = wanted->recv_cq,
                                 .srq = wanted->srq,
                                 .qp_type = wanted->qp_type};
    qp->signals_all = wanted->sq_sig_all != 0;
    const auto created = execute(
        pd, command::CreateQp{.type = wanted->qp_type,
                              .domain = handle_of(pd),
                              .send_cq = handle_of(wanted->send_cq),
                              .receive_cq = handle_of(wanted->recv_cq),
                              .srq = wanted->srq != nullptr ? std::optional{handle_of(wanted->srq)}
                                                            : std::nullopt,
                              .capacities = wanted->cap,
                              .signals_all = qp->signals_all,
                              .listener = qp.get()});
    SOFTHCA_TRY(created);
    qp->object = &*created->object->qp;
    qp->qp_num = qp->object->number().value();
    wanted->cap = qp->object->attributes().cap;
    return hand_over(qp, created->handle);
  });
}

SOFTHCA_VERB int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return error_number(__func__, [&]() -> Result<> {
    SOFTHCA_TRY(require(qp, "the QP"));
    SOFTHCA_TRY(require(attributes, "the attributes"));
    const std::atomic_ref state{qp->state};
    SOFTHCA_TRY(execute(qp, command::ModifyQp{handle_of(qp), state, *attributes, mask}));
    if ((mask & IBV_QP_STATE) != 0) state = attributes->qp_state;
    return {};
  });
}

SOFTHCA_VERB int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask,
                              ibv_qp_init_attr* creation) {
  return error_number(__func__, [&] {
    return execute(qp, command::QueryQp{handle_of(qp)}).map([&](const ibv_qp_attr& found) {
      if ((mask & IBV_QP_STATE) != 0) std::atomic_ref{qp->state} = found.qp_state;
      *attributes = found;
      if (creation == nullptr) return;
      *creation = {.qp_context = qp->qp_context,
                   .send_cq = qp->send_cq,
                   .recv_cq = qp->recv_cq,
                   .srq = qp->srq,
                   .cap = found.cap,
                   .qp_type = qp->qp_type,
                   .sq_sig_all = behind(qp).signals_all ? 1 : 0};
    });
  });
}

SOFTHCA_VERB int ibv_destroy_qp(ibv_qp* qp) {
  return error_number(__func__, [&] {
    return destroy<command::DestroyQp>(qp, [](QueuePair& gone) { settle_events(gone); });
  });
}

/// Only a message's last word is certain to land last, which is less than this asks.
SOFTHCA_VERB int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*opcode*/,
                                            std::uint32_t /*flags*/) {
  return 0;
}

}  // namespace softhca::dropin
