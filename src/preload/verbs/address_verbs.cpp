// Address handles and multicast groups.
#include "core/device/verb_checks.hpp"
#include "preload/common/process_runtime.hpp"
#include "preload/interpose/loaded_libraries.hpp"
#include "preload/verbs/context.hpp"
#include "runtime/observe/quirks.hpp"

namespace softhca::preload {
namespace {

/// A datagram rsocket addresses its own QP as on InfiniBand, with no global route, and gives up if
/// that is refused. For anyone else it is the mistake that real RoCE adapters report.
ibv_ah_attr with_rsocket_quirk(ibv_context* context, ibv_ah_attr attributes, const void* caller) {
  if (attributes.is_global != 0 || !is_in_library(caller, kLibrdmacm)) return attributes;
  trace_quirk(process_runtime()->log(), runtime::Quirk::kRsocketAddress);
  const auto bound = Context::of(context).bind();
  if (!bound) return attributes;
  const std::uint8_t index = bound->device->port().ipv4_index();
  attributes.is_global = 1;
  attributes.grh = {.sgid_index = index};
  ibv_query_gid(context, attributes.port_num, index, &attributes.grh.dgid);
  return attributes;
}

}  // namespace

SOFTHCA_VERB ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  const void* caller = __builtin_return_address(0);
  return object_or_null(__func__, [&]() -> Result<ibv_ah*> {
    SOFTHCA_TRY(require(pd, "the protection domain"));
    SOFTHCA_TRY(require(attributes, "the attributes"));
    auto address = std::make_unique<AddressHandle>();
    const ibv_ah_attr route = with_rsocket_quirk(pd->context, *attributes, caller);
    const auto created = execute(pd, command::CreateAddress{handle_of(pd), route});
    SOFTHCA_TRY(created);
    address->context = pd->context;
    address->pd = pd;
    address->path = created->path;
    return hand_over(address, created->handle);
  });
}

SOFTHCA_VERB int ibv_destroy_ah(ibv_ah* ah) {
  return error_number(__func__, [&] { return destroy<command::DestroyAddress>(ah); });
}

SOFTHCA_VERB int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port, ibv_wc* wc,
                                     ibv_grh* grh, ibv_ah_attr* attributes) {
  return minus_one(__func__, [&]() -> Result<> {
    *attributes = {
        .dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
    if ((wc->wc_flags & IBV_WC_GRH) == 0) return {};

    SOFTHCA_TRY(require(grh, "the routing header"));
    const auto bound = Context::of(context).bind();
    SOFTHCA_TRY(bound);
    SOFTHCA_TRY(adapter::check_port(port, bound->device->profile()));
    const auto path = wire::parse_routing_header(load_unaligned<wire::RoutingHeader>(grh));
    if (!path) return bad_value("the routing header", 0, "it is neither IPv4 nor IPv6");
    const auto index = bound->device->port(port).index_of(path->destination);
    if (!index) return bad_value("the routing header", 0, "its destination is not a local address");

    constexpr std::uint8_t kFarthest = 255;
    attributes->is_global = 1;
    attributes->grh = {.dgid = load_unaligned<ibv_gid>(&path->source),
                       .flow_label = path->flow_label,
                       .sgid_index = static_cast<std::uint8_t>(*index),
                       .hop_limit = kFarthest,
                       .traffic_class = path->traffic_class};
    return {};
  });
}

SOFTHCA_VERB ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh,
                                           std::uint8_t port) {
  ibv_ah_attr attributes;
  if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attributes) != 0) return nullptr;
  return ibv_create_ah(pd, &attributes);
}

SOFTHCA_VERB int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
  return error_number(__func__, [&] {
    return execute(qp, command::AttachToGroup{handle_of(qp), Gid::from_bytes(group)});
  });
}

SOFTHCA_VERB int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t /*lid*/) {
  return error_number(__func__, [&] {
    return execute(qp, command::DetachFromGroup{handle_of(qp), Gid::from_bytes(group)});
  });
}

}  // namespace softhca::preload
