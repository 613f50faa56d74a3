#include "preload/verbs/queue_creation.hpp"

#include "preload/libc/wait_hooks.hpp"
#include "preload/verbs/extended_polling.hpp"
#include "preload/verbs/extended_verbs.hpp"
#include "preload/verbs/work_request_builder.hpp"
#include "preload/verbs/xrc_verbs.hpp"

namespace softhca::preload {
namespace {

constexpr std::uint64_t kTimestampFields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

Result<const adapter::Profile*> profile_of(ibv_context* context) {
  return Context::of(context).bind().map(
      [](const auto& bound) { return &bound.device->profile(); });
}

Result<ibv_cq*> create_cq(ibv_context* context, const ibv_cq_init_attr_ex& wanted) {
  SOFTHCA_TRY(require(context, "the context"));
  SOFTHCA_TRY(check_limit("comp_vector", wanted.comp_vector, context->num_comp_vectors - 1));
  ibv_comp_channel* channel = wanted.channel;
  if (channel != nullptr &&
      (channel->context != context || !may_be_completion_channel(channel->fd))) {
    return refuse(EBADF,
                  refusal::BadValue{"the channel", 0, "it is not an open channel of this context"});
  }
  const std::uint32_t flags =
      (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted.flags : 0;
  SOFTHCA_TRY(check_mask("flags", flags,
                         IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN));
  ibv_pd* parent =
      (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 ? wanted.parent_domain : nullptr;

  auto cq = std::make_unique<CompletionQueue>();
  const auto created = Context::of(context).execute(
      command::CreateCq{.capacity = static_cast<std::int32_t>(wanted.cqe),
                        .wants_timestamps = (wanted.wc_flags & kTimestampFields) != 0,
                        .listener = cq.get(),
                        .ignores_overruns = (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0,
                        .parent_domain = handle_if_given(parent)});
  SOFTHCA_TRY(created);
  cq->context = context;
  cq->channel = channel;
  cq->cq_context = wanted.cq_context;
  cq->object = created->object;
  cq->shard = &Context::of(context).bind()->device->data_path().latest_shard_of(*cq->object);
  cq->cqe = static_cast<int>(created->object->queue.capacity());
  cq->is_shared = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0 &&
                  (parent == nullptr || !behind(parent).is_single_threaded);
  if (channel != nullptr) ++std::atomic_ref{channel->refcnt};
  return hand_over(cq, created->handle);
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) noexcept {
  return object_or_null("ibv_create_cq_ex", [&]() -> Result<ibv_cq_ex*> {
    SOFTHCA_TRY(require(wanted, "the attributes"));
    const auto profile = profile_of(context);
    SOFTHCA_TRY(profile);
    if (!(*profile)->has_extended_cqs)
      return unsupported("extended CQs with this firmware profile");
    SOFTHCA_TRY(check_mask("comp_mask", wanted->comp_mask,
                           IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD));
    if ((wanted->wc_flags & ~(IBV_WC_STANDARD_FLAGS | kTimestampFields)) != 0) {
      return unsupported("VLANs, flow tags or tag matching in completions");
    }
    return create_cq(context, *wanted).map([](ibv_cq* cq) {
      install_extended_polling(behind(cq).extended());
      return &behind(cq).extended();
    });
  });
}

/// Writes back the sizes that were granted.
Result<ibv_srq*> create_srq(ibv_pd* pd, void* srq_context, ibv_srq_attr& sizes,
                            std::optional<command::CreateSrq::Xrc> xrc) {
  auto srq = std::make_unique<SharedReceiveQueue>();
  const auto created = execute(pd, command::CreateSrq{handle_of(pd), sizes, srq.get(), xrc});
  SOFTHCA_TRY(created);
  srq->context = pd->context;
  srq->srq_context = srq_context;
  srq->pd = pd;
  srq->object = created->object;
  const ibv_srq_attr granted = created->object->queue.attributes();
  sizes.max_wr = granted.max_wr;
  sizes.max_sge = granted.max_sge;
  return hand_over(srq, created->handle);
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) noexcept {
  return object_or_null("ibv_create_srq_ex", [&]() -> Result<ibv_srq*> {
    SOFTHCA_TRY(require(wanted, "the attributes"));
    SOFTHCA_TRY(check_mask("comp_mask", wanted->comp_mask, IBV_SRQ_INIT_ATTR_RESERVED - 1));
    const auto has = [&](std::uint32_t bits) { return (wanted->comp_mask & bits) == bits; };
    if (!has(IBV_SRQ_INIT_ATTR_PD) || wanted->pd == nullptr || wanted->pd->context != context) {
      return bad_value("pd", 0, "an SRQ needs a protection domain of this context");
    }
    const ibv_srq_type type = has(IBV_SRQ_INIT_ATTR_TYPE) ? wanted->srq_type : IBV_SRQT_BASIC;
    std::optional<command::CreateSrq::Xrc> xrc;
    if (type == IBV_SRQT_XRC) {
      if (!has(IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)) {
        return bad_value("comp_mask", wanted->comp_mask, "an XRC SRQ needs XRCD and CQ");
      }
      SOFTHCA_TRY(require(wanted->xrcd, "xrcd"));
      SOFTHCA_TRY(require(wanted->cq, "cq"));
      xrc = {handle_of(wanted->xrcd), handle_of(wanted->cq)};
    } else if (type != IBV_SRQT_BASIC) {
      return unsupported("tag matching");
    }
    return create_srq(wanted->pd, wanted->srq_context, wanted->attr, xrc);
  });
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) noexcept {
  return object_or_null("ibv_create_qp_ex", [&] {
    return require(wanted, "the attributes").and_then([&] { return create_qp(context, *wanted); });
  });
}

Result<> check_extensions(ibv_context* context, const ibv_qp_init_attr_ex& wanted) {
  constexpr std::uint32_t kOffered = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                                     IBV_QP_INIT_ATTR_CREATE_FLAGS |
                                     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  if ((wanted.comp_mask & ~kOffered) != 0) return unsupported("segmentation offload or hashing");
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && wanted.create_flags != 0) {
    return unsupported("any of a QP's create_flags");
  }
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == 0) return {};
  return profile_of(context).and_then([&](const adapter::Profile* profile) {
    return check_send_operations(wanted.send_ops_flags, wanted.qp_type, *profile);
  });
}

/// The word of an atomic write is kept as inline data, for which the program need not have asked.
ibv_qp_cap capacities_for(const ibv_qp_init_attr_ex& wanted) {
  ibv_qp_cap capacities = wanted.cap;
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 &&
      (wanted.send_ops_flags & kQpWithAtomicWrite) != 0) {
    capacities.max_inline_data = std::max(capacities.max_inline_data, kAtomicWriteSize);
  }
  return capacities;
}

}  // namespace

void install_queue_verbs(verbs_context& context) {
  context.create_cq_ex = create_cq_ex;
  context.create_srq_ex = create_srq_ex;
  context.create_qp_ex = create_qp_ex;
}

Result<ibv_qp*> create_qp(ibv_context* context, ibv_qp_init_attr_ex& wanted,
                          std::optional<std::uint32_t> algorithm) {
  SOFTHCA_TRY(check_extensions(context, wanted));
  if (wanted.qp_type == IBV_QPT_XRC_RECV) return create_xrc_receiver(context, wanted);
  ibv_pd* pd = (wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 ? wanted.pd : nullptr;
  if (pd == nullptr || pd->context != context) {
    return bad_value("pd", 0, "a QP needs a protection domain of this context");
  }

  const bool receives = wanted.qp_type != IBV_QPT_XRC_SEND;
  SOFTHCA_TRY(require(wanted.send_cq, "send_cq"));
  if (receives) SOFTHCA_TRY(require(wanted.recv_cq, "recv_cq"));
  auto qp = std::make_unique<QueuePair>();
  static_cast<ibv_qp&>(*qp) = {.context = context,
                               .qp_context = wanted.qp_context,
                               .pd = pd,
                               .send_cq = wanted.send_cq,
                               .recv_cq = receives ? wanted.recv_cq : nullptr,
                               .srq = receives ? wanted.srq : nullptr,
                               .qp_type = wanted.qp_type};
  qp->signals_all = wanted.sq_sig_all != 0;
  const auto created =
      execute(pd, command::CreateQp{.type = wanted.qp_type,
                                    .domain = handle_of(pd),
                                    .send_cq = handle_of(qp->send_cq),
                                    .receive_cq = handle_of(receives ? qp->recv_cq : qp->send_cq),
                                    .srq = handle_if_given(qp->srq),
                                    .capacities = capacities_for(wanted),
                                    .signals_all = qp->signals_all,
                                    .listener = qp.get(),
                                    .algorithm = algorithm});
  SOFTHCA_TRY(created);
  qp->object = &*created->object->qp;
  qp->shard = &behind(pd).device->shard_of(qp->object->number());
  qp->qp_num = qp->object->number().value();
  const ibv_qp_cap granted = qp->object->attributes().cap;

  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    const auto built = attempt([&]() -> Result<> {
      qp->builder = std::make_shared<WorkRequestBuilder>(qp->extended(), wanted.send_ops_flags,
                                                         granted, !behind(pd).is_single_threaded);
      return {};
    });
    if (!built) (void)execute(pd, command::DestroyQp{created->handle});
    SOFTHCA_TRY(built);
  }
  wanted.cap = granted;
  return hand_over(qp, created->handle);
}

SOFTHCA_VERB ibv_cq* ibv_create_cq(ibv_context* context, int capacity, void* cq_context,
                                   ibv_comp_channel* channel, int vector) {
  return object_or_null(__func__, [&] {
    return create_cq(context, {static_cast<std::uint32_t>(capacity), cq_context, channel,
                               static_cast<std::uint32_t>(vector)});
  });
}

SOFTHCA_VERB ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  return object_or_null(__func__, [&] {
    return require(wanted, "the attributes").and_then([&] {
      return create_srq(pd, wanted->srq_context, wanted->attr, std::nullopt);
    });
  });
}

SOFTHCA_VERB ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  return object_or_null(__func__, [&]() -> Result<ibv_qp*> {
    SOFTHCA_TRY(require(pd, "the protection domain"));
    SOFTHCA_TRY(require(wanted, "the attributes"));
    ibv_qp_init_attr_ex extended{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    // The plain structure's padding is where the extended one has its mask.
    std::memcpy(&extended, wanted, offsetof(ibv_qp_init_attr_ex, comp_mask));
    auto qp = create_qp(pd->context, extended);
    if (qp) wanted->cap = extended.cap;
    return qp;
  });
}

}  // namespace softhca::preload
