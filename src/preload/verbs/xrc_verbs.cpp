#include "preload/verbs/xrc_verbs.hpp"

#include "preload/common/process_runtime.hpp"
#include "preload/verbs/event_verbs.hpp"
#include "preload/verbs/extended_verbs.hpp"
#include "runtime/directory/xrc_membership.hpp"
#include "runtime/xrc/xrc_receivers.hpp"

namespace softhca::preload {
namespace {

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* wanted) noexcept {
  return object_or_null("ibv_open_xrcd", [&]() -> Result<ibv_xrcd*> {
    SOFTHCA_TRY(require(wanted, "the attributes"));
    if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
      return bad_value("comp_mask", wanted->comp_mask, "it must be FD and OFLAGS");
    }
    const NoCancel guard;
    Context& owner = Context::of(context);
    const auto bound = owner.bind();
    SOFTHCA_TRY(bound);
    auto membership =
        runtime::XrcMembership::open(process_runtime()->directory(), wanted->fd, wanted->oflags);
    SOFTHCA_TRY(membership);

    auto domain = std::make_unique<XrcDomain>();
    domain->context = context;
    domain->id = membership->domain();
    const auto handle = owner.execute(command::OpenXrcDomain{domain->id});
    SOFTHCA_TRY(handle);
    process_runtime()->xrc().keep_domain(*bound, *handle, std::move(*membership));
    return hand_over(domain, *handle);
  });
}

int close_xrcd(ibv_xrcd* xrcd) noexcept {
  return error_number("ibv_close_xrcd", [&]() -> Result<> {
    const XrcDomain& domain = behind(xrcd);
    if (const std::uint32_t held = domain.held_qps; held != 0 && domain.is_live()) {
      return refuse(EBUSY, refusal::InUse{"XRC domain", held});
    }
    runtime::Device* device = domain.device;
    return destroy<command::CloseXrcDomain>(xrcd, [&](XrcDomain& gone) {
      process_runtime()->xrc().close_domain(*device, gone.issued_handle);
    });
  });
}

/// Makes the structure for a receive QP, of which `take_hold` gets hold.
template <typename TakeHold>
Result<ibv_qp*> hold_receiver(ibv_context* context, ibv_xrcd* xrcd, void* qp_context,
                              TakeHold take_hold) {
  const auto bound = Context::of(context).bind();
  SOFTHCA_TRY(bound);
  if (handle_of(xrcd) == 0 || xrcd->context != context) {
    return bad_value("xrcd", 0, "it must be an open XRC domain of this context");
  }
  auto qp = std::make_unique<QueuePair>();
  static_cast<ibv_qp&>(*qp) = {
      .context = context, .qp_context = qp_context, .qp_type = IBV_QPT_XRC_RECV};
  XrcDomain& domain = behind(xrcd);
  const Result<runtime::XrcReceivers::Held> held =
      take_hold(process_runtime()->xrc(), *bound, domain.id, *qp);
  SOFTHCA_TRY(held);
  ++domain.held_qps;
  qp->qp_num = held->qp.value();
  qp->xrc = {&domain, static_cast<std::uint64_t>(held->hold)};
  return qp.release();
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* wanted) noexcept {
  return object_or_null("ibv_open_qp", [&]() -> Result<ibv_qp*> {
    constexpr std::uint32_t kRequired =
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    SOFTHCA_TRY(require(wanted, "the attributes"));
    if ((wanted->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != kRequired) {
      return bad_value("comp_mask", wanted->comp_mask, "it must have NUM, XRCD and TYPE");
    }
    if (wanted->qp_type != IBV_QPT_XRC_RECV) {
      return bad_value("qp_type", wanted->qp_type, "only XRC receive QPs can be opened");
    }
    SOFTHCA_TRY(check_limit("qp_num", wanted->qp_num, kMask24));
    const bool has_context = (wanted->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0;
    return hold_receiver(
        context, wanted->xrcd, has_context ? wanted->qp_context : nullptr,
        [&](runtime::XrcReceivers& receivers, auto& holder, auto& id, auto& listener) {
          return receivers.open(holder, id, Qpn{wanted->qp_num}, listener);
        });
  });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) noexcept {
  return error_number("ibv_get_srq_num", [&]() -> Result<> {
    if (handle_of(srq) == 0) return refuse(EINVAL, refusal::StaleHandle{"SRQ", srq->handle});
    const auto& xrc = behind(srq).object->xrc;
    if (!xrc) return unsupported("numbers for SRQs outside XRC domains");
    *number = xrc->number().value();
    return {};
  });
}

Result<runtime::XrcHold> hold_of(const QueuePair& qp) {
  if (qp.xrc.domain != nullptr && qp.xrc.domain->is_live()) return runtime::XrcHold{qp.xrc.hold};
  return refuse(EINVAL, refusal::StaleHandle{"QP", qp.qp_num});
}

}  // namespace

void install_xrc_verbs(verbs_context& context) {
  context.open_xrcd = open_xrcd;
  context.close_xrcd = close_xrcd;
  context.open_qp = open_qp;
  context.get_srq_num = get_srq_num;
}

Result<ibv_qp*> create_xrc_receiver(ibv_context* context, ibv_qp_init_attr_ex& wanted) {
  ibv_xrcd* xrcd = (wanted.comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0 ? wanted.xrcd : nullptr;
  auto qp = hold_receiver(context, xrcd, wanted.qp_context,
                          [](runtime::XrcReceivers& receivers, auto& holder, auto& id,
                             auto& listener) { return receivers.create(holder, id, listener); });
  if (qp) wanted.cap = {};
  return qp;
}

Result<> modify_xrc_receiver(QueuePair& qp, const ibv_qp_attr& attributes, int mask) {
  return hold_of(qp).and_then(
      [&](auto hold) { return process_runtime()->xrc().modify(hold, attributes, mask); });
}

Result<ibv_qp_attr> query_xrc_receiver(QueuePair& qp) {
  return hold_of(qp).and_then([](auto hold) { return process_runtime()->xrc().query(hold); });
}

Result<> release_xrc_receiver(QueuePair& qp) {
  // An inherited hold is the parent's.
  if (qp.xrc.domain != nullptr && qp.xrc.domain->is_inherited()) return {};
  const auto hold = hold_of(qp);
  SOFTHCA_TRY(hold);
  SOFTHCA_TRY(process_runtime()->xrc().release(*hold));
  --std::exchange(qp.xrc.domain, nullptr)->held_qps;
  settle_events(qp);
  retire(qp);
  return {};
}

}  // namespace softhca::preload
