#include "preload/rdma_cm/checked_calls.hpp"

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <fmt/format.h>

#include "os/socket_address.hpp"
#include "preload/common/process_runtime.hpp"
#include "preload/common/spare_memory.hpp"
#include "preload/instrument/instrumentation.hpp"
#include "preload/interpose/next_symbol.hpp"
#include "preload/rdma_cm/library_refusals.hpp"
#include "preload/rdma_cm/librdmacm.hpp"

namespace softhca::preload {
namespace {

using check::CmKind;
using check::CmObjects;

bool is_checking() {
  const Instrumentation* instrumentation = Instrumentation::find();
  return instrumentation != nullptr && instrumentation->checker() != nullptr;
}

template <typename Action>
[[gnu::noinline]] void with_cm_objects(Action action) noexcept {
  if (!is_checking()) return;
  const NoCancel guard;
  Instrumentation::find()->record([&](check::Records& records) { action(records.cm); });
}

bool is_librdmacms_own_call() {
  return is_checking() && Instrumentation::find()->is_called_by_librdmacm();
}

bool is_loopback(const sockaddr* address) {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6) &&
         SocketAddress{*address}.gid().is_loopback();
}

void note_id(const rdma_cm_id* id) {
  with_cm_objects([&](CmObjects& objects) {
    objects.on_created(CmKind::kId, id, fmt::format("the rdma_cm id at {}", fmt::ptr(id)));
  });
}

void note_bound(const rdma_cm_id* id, const sockaddr* address) {
  with_cm_objects([&](CmObjects& objects) {
    if (id->verbs == nullptr) return;
    is_loopback(address) ? objects.on_bound_to_loopback(id, id->verbs)
                         : objects.on_given_device(id, id->verbs);
  });
}

[[gnu::noinline]] void note_channel(const rdma_event_channel* channel) noexcept {
  const NoCancel guard;
  // No device need be open yet.
  if_memory_allows([] {
    if (const runtime::Runtime* runtime = process_runtime())
      Instrumentation::start(runtime->settings());
  });
  const bool is_the_programs = !is_librdmacms_own_call();
  with_cm_objects([&](CmObjects& objects) {
    objects.on_created(
        CmKind::kChannel, channel,
        is_the_programs ? fmt::format("the rdma_cm channel with descriptor {}", channel->fd) : "");
  });
}

/// Calls the library's function `real`, whose first parameter is an id.
template <typename Real, typename... Arguments>
int call_with_id(Real real, rdma_cm_id* id, Arguments... arguments) {
  if (real == nullptr) return fail_with(ENOSYS);
  if (!may_use(id)) return fail_with(EINVAL);
  const int result = real(id, arguments...);
  if (result != 0) note_failure(id);
  return result;
}

template <typename Real, typename... Arguments>
int create_queue(Real real, rdma_cm_id* id, Arguments... arguments) {
  with_cm_objects([&](CmObjects& objects) {
    if (objects.serial_of(CmKind::kId, id) != 0) objects.check_has_device(id, id->verbs);
  });
  return call_with_id(real, id, arguments...);
}

}  // namespace

bool may_use(CmKind kind, const void* object) {
  bool is_destroyed = false;
  with_cm_objects([&](CmObjects& objects) { is_destroyed = objects.is_destroyed(kind, object); });
  // The library works on a new object before we hear of it, perhaps at the address of an old one.
  if (!is_destroyed || is_librdmacms_own_call()) return true;
  with_cm_objects([&](CmObjects& objects) { objects.report_use(object); });
  return false;
}

bool may_use(const rdma_cm_id* id) {
  if (serial_of(CmKind::kId, id) == 0) return may_use(CmKind::kId, id);
  return may_use(CmKind::kChannel, id->channel);
}

void note_failure(const rdma_cm_id* id) noexcept {
  // As on Linux, that is the error for a channel that a child has inherited.
  if (errno != EACCES || fork_generation() == 0) return;
  const NoCancel guard;
  if_memory_allows([] { Instrumentation::get(); });
  if (is_librdmacms_own_call()) return;
  with_cm_objects([&](CmObjects& objects) { objects.check_is_own(id); });
}

std::uint64_t serial_of(CmKind kind, const void* object) {
  std::uint64_t serial = 0;
  with_cm_objects([&](CmObjects& objects) { serial = objects.serial_of(kind, object); });
  return serial;
}

void note_destroyed(const void* object, std::uint64_t serial) {
  with_cm_objects([&](CmObjects& objects) { objects.on_destroyed(object, serial); });
}

void note_event(const rdma_cm_event& event, std::string_view type) {
  if (!is_checking()) return;
  const auto code = load_unaligned<std::uint32_t>(&event.event);
  if (code == RDMA_CM_EVENT_CONNECT_REQUEST) note_id(event.id);
  // A synchronous id keeps its latest event, and the library acknowledges it.
  const bool is_the_programs = !is_librdmacms_own_call();
  with_cm_objects([&](CmObjects& objects) {
    objects.on_created(
        CmKind::kEvent, &event,
        is_the_programs ? fmt::format("the unacknowledged rdma_cm event {}", type) : "");
    if (code == RDMA_CM_EVENT_CONNECT_REQUEST || code == RDMA_CM_EVENT_ADDR_RESOLVED) {
      objects.on_given_device(event.id, event.id->verbs);
    }
  });
}

// Programs cancel threads inside these, so none may have a destructor pending across the call.
// waits.cpp has rdma_get_cm_event(), rdma_ack_cm_event() and rdma_destroy_id().

SOFTHCA_HOOK ibv_context** rdma_get_devices(int* count) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_get_devices);
  if (real == nullptr) return fail_with(ENOSYS), nullptr;
  ibv_context** contexts = real(count);
  with_cm_objects([&](CmObjects& objects) {
    for (ibv_context** each = contexts; each != nullptr && *each != nullptr; ++each) {
      objects.on_given_device(nullptr, *each);
    }
  });
  return contexts;
}

SOFTHCA_HOOK rdma_event_channel* rdma_create_event_channel() {
  const auto real = SOFTHCA_LIBRDMACM(rdma_create_event_channel);
  if (real == nullptr) return fail_with(ENOSYS), nullptr;
  rdma_event_channel* channel = real();
  if (channel != nullptr) note_channel(channel);
  return channel;
}

SOFTHCA_HOOK void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_destroy_event_channel);
  if (real == nullptr || !may_use(CmKind::kChannel, channel)) return;
  const std::uint64_t serial = serial_of(CmKind::kChannel, channel);
  real(channel);
  note_destroyed(channel, serial);
}

SOFTHCA_HOOK int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                                rdma_port_space space) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_create_id);
  if (real == nullptr) return fail_with(ENOSYS);
  if (!may_use(CmKind::kChannel, channel)) return fail_with(EINVAL);
  const int result = real(channel, id, context, space);
  if (result == 0) note_id(*id);
  return result;
}

SOFTHCA_HOOK int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* address, ibv_pd* pd,
                                ibv_qp_init_attr* wanted) {
  const auto real = SOFTHCA_LIBRDMACM(rdma_create_ep);
  const int result = real != nullptr ? real(id, address, pd, wanted) : fail_with(ENOSYS);
  if (result != 0) return result;
  note_id(*id);
  if ((address->ai_flags & RAI_PASSIVE) != 0) note_bound(*id, address->ai_src_addr);
  return 0;
}

SOFTHCA_HOOK int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const int result = call_with_id(SOFTHCA_LIBRDMACM(rdma_bind_addr), id, address);
  if (result == 0) note_bound(id, address);
  return result;
}

SOFTHCA_HOOK int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  if (!may_use(CmKind::kChannel, channel)) return fail_with(EINVAL);
  return call_with_id(SOFTHCA_LIBRDMACM(rdma_migrate_id), id, channel);
}

SOFTHCA_HOOK int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* wanted) {
  return create_queue(SOFTHCA_LIBRDMACM(rdma_create_qp_ex), id, wanted);
}

SOFTHCA_HOOK int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  if (!may_use(id)) return fail_with(EINVAL);
  return explain_new_qp(create_queue(SOFTHCA_LIBRDMACM(rdma_create_qp), id, pd, wanted), id, pd);
}

SOFTHCA_HOOK int rdma_connect(rdma_cm_id* id, rdma_conn_param* wanted) {
  if (!may_use(id)) return fail_with(EINVAL);
  return explain_parameters(call_with_id(SOFTHCA_LIBRDMACM(rdma_connect), id, wanted), __func__, id,
                            wanted);
}

SOFTHCA_HOOK int rdma_accept(rdma_cm_id* id, rdma_conn_param* wanted) {
  if (!may_use(id)) return fail_with(EINVAL);
  return explain_parameters(call_with_id(SOFTHCA_LIBRDMACM(rdma_accept), id, wanted), __func__, id,
                            wanted);
}

SOFTHCA_HOOK int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* wanted) {
  return create_queue(SOFTHCA_LIBRDMACM(rdma_create_srq_ex), id, wanted);
}

SOFTHCA_HOOK int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* wanted) {
  return create_queue(SOFTHCA_LIBRDMACM(rdma_create_srq), id, pd, wanted);
}

/// For a function that returns nothing.
#define SOFTHCA_CHECKED_DESTROY(name)                          \
  SOFTHCA_HOOK void name(rdma_cm_id* id) {                     \
    const auto real = SOFTHCA_LIBRDMACM(name);                 \
    if (real != nullptr && may_use(CmKind::kId, id)) real(id); \
  }

SOFTHCA_CHECKED_DESTROY(rdma_destroy_qp)
SOFTHCA_CHECKED_DESTROY(rdma_destroy_srq)
SOFTHCA_CHECKED_DESTROY(rdma_destroy_ep)

/// For a function of whose call only the id matters.
#define SOFTHCA_CHECKED_CALL(name, parameters, ...) \
  SOFTHCA_HOOK int name parameters { return call_with_id(SOFTHCA_LIBRDMACM(name), __VA_ARGS__); }

// clang-format off
SOFTHCA_CHECKED_CALL(rdma_resolve_addr, (rdma_cm_id* id, sockaddr* from, sockaddr* to, int timeout),
                     id, from, to, timeout)
SOFTHCA_CHECKED_CALL(rdma_resolve_route, (rdma_cm_id* id, int timeout), id, timeout)
SOFTHCA_CHECKED_CALL(rdma_listen, (rdma_cm_id* id, int backlog), id, backlog)
SOFTHCA_CHECKED_CALL(rdma_get_request, (rdma_cm_id* id, rdma_cm_id** request), id, request)
SOFTHCA_CHECKED_CALL(rdma_reject, (rdma_cm_id* id, const void* data, std::uint8_t size),
                     id, data, size)
SOFTHCA_CHECKED_CALL(rdma_establish, (rdma_cm_id* id), id)
SOFTHCA_CHECKED_CALL(rdma_notify, (rdma_cm_id* id, ibv_event_type event), id, event)
SOFTHCA_CHECKED_CALL(rdma_disconnect, (rdma_cm_id* id), id)
SOFTHCA_CHECKED_CALL(rdma_join_multicast, (rdma_cm_id* id, sockaddr* group, void* context),
                     id, group, context)
SOFTHCA_CHECKED_CALL(rdma_leave_multicast, (rdma_cm_id* id, sockaddr* group), id, group)
SOFTHCA_CHECKED_CALL(rdma_set_option,
                     (rdma_cm_id* id, int level, int name, void* value, std::size_t size),
                     id, level, name, value, size)
// clang-format on

}  // namespace softhca::preload
