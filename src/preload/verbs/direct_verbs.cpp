// What is behind softhcadv.h.
#include <softhcadv.h>

#include "preload/verbs/context.hpp"
#include "preload/verbs/queue_creation.hpp"

namespace softhca::preload {
namespace {

static_assert(SOFTHCADV_CC_DCQCN == static_cast<int>(Algorithm::kDcqcn) &&
              SOFTHCADV_CC_LDCP == static_cast<int>(Algorithm::kLdcp) &&
              SOFTHCADV_CC_HC3 == static_cast<int>(Algorithm::kHc3) &&
              SOFTHCADV_CC_DIP == static_cast<int>(Algorithm::kDip) &&
              SOFTHCADV_CC_SWIFT == static_cast<int>(Algorithm::kSwift) &&
              SOFTHCADV_CC_NONE == static_cast<int>(Algorithm::kNone));

int direct_query_device(ibv_context* context, softhcadv_device_attr* attributes, std::size_t size) {
  return error_number("softhcadv_query_device", [&]() -> Result<> {
    SOFTHCA_TRY(require(context, "the context"));
    SOFTHCA_TRY(require(attributes, "the attributes"));
    const auto offer = Context::of(context).execute(command::QueryCongestion{});
    SOFTHCA_TRY(offer);
    const auto default_algorithm = static_cast<std::uint32_t>(offer->default_algorithm);
    copy_out(softhcadv_device_attr{offer->algorithms, default_algorithm}, attributes, size);
    return {};
  });
}

ibv_qp* direct_create_qp(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                         const softhcadv_qp_init_attr* extras) {
  return object_or_null("softhcadv_create_qp", [&]() -> Result<ibv_qp*> {
    SOFTHCA_TRY(require(context, "the context"));
    SOFTHCA_TRY(require(wanted, "the attributes"));
    const std::uint64_t mask = extras != nullptr ? extras->comp_mask : 0;
    if ((mask & ~std::uint64_t{SOFTHCADV_QP_INIT_ATTR_CC}) != 0) {
      return bad_value("comp_mask", mask, "only SOFTHCADV_QP_INIT_ATTR_CC is known");
    }
    if (mask == 0) return create_qp(context, *wanted);
    if (wanted->qp_type == IBV_QPT_XRC_RECV) {
      return unsupported("congestion control on a QP that sends no requests");
    }
    return create_qp(context, *wanted, extras->cc);
  });
}

int direct_query_qp(ibv_qp* qp, softhcadv_cc_state* state, std::size_t size) {
  return error_number("softhcadv_query_qp_cc", [&]() -> Result<> {
    SOFTHCA_TRY(require(state, "the state"));
    const auto status = execute(qp, command::QueryQpCongestion{handle_of(qp)});
    SOFTHCA_TRY(status);
    copy_out(
        softhcadv_cc_state{.cc = static_cast<std::uint32_t>(status->algorithm),
                           .is_active = status->is_active,
                           .rate_bps = static_cast<std::uint64_t>(status->rate),
                           .window_packets = status->window,
                           .round_trip_ns = static_cast<std::uint64_t>(status->round_trip / 1ns),
                           .marks_received = status->marks_received,
                           .cnps_sent = status->cnps_sent,
                           .cnps_received = status->cnps_received,
                           .resent_packets = status->packets_resent},
        state, size);
    return {};
  });
}

}  // namespace

SOFTHCA_VERB const softhcadv_private_table softhcadv_table_1{direct_query_device, direct_create_qp,
                                                             direct_query_qp};

}  // namespace softhca::preload
