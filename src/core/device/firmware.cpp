// The commands for sessions, congestion control, protection domains and address handles.
#include "core/device/firmware.hpp"

#include "core/device/verb_checks.hpp"

namespace softhca::adapter {

Firmware::Firmware(Profile profile, Platform& platform, transport::KeyTable& keys)
    : profile_{std::move(profile)}, platform_{platform}, keys_{keys} {}

Firmware::~Firmware() {
  for (const auto& [handle, domain] : domains_.all()) domain->protection = {};
}

Result<ContextId> Firmware::run(ContextId, const command::OpenContext&) {
  return ContextId{++contexts_opened_};
}

Result<> Firmware::run(ContextId context_id, const command::CloseContext&) {
  using namespace command;
  for (const Handle handle : qps_.handles_of(context_id)) {
    QpObject& object = **qps_.find(context_id, handle);
    while (!object.groups.empty()) detach(object, object.groups.back());
    SOFTHCA_TRY(run(context_id, DestroyQp{handle}));
  }
  for (const Handle h : srqs_.handles_of(context_id)) SOFTHCA_TRY(run(context_id, DestroySrq{h}));
  for (const Handle h : cqs_.handles_of(context_id)) SOFTHCA_TRY(run(context_id, DestroyCq{h}));
  for (const Handle h : addresses_.handles_of(context_id)) addresses_.erase(h);
  for (const Handle h : windows_.handles_of(context_id))
    SOFTHCA_TRY(run(context_id, FreeWindow{h}));
  for (const Handle h : regions_.handles_of(context_id)) {
    SOFTHCA_TRY(run(context_id, DeregisterRegion{h}));
  }
  for (const Handle h : device_memory_.handles_of(context_id)) device_memory_.erase(h);
  for (const Handle h : xrc_domains_.handles_of(context_id)) xrc_domains_.erase(h);
  for (const Handle h : domains_.handles_of(context_id))
    (*domains_.find(context_id, h))->protection = {};
  for (const Handle h : domains_.handles_of(context_id))
    SOFTHCA_TRY(run(context_id, FreeDomain{h}));
  for (const Handle h : thread_domains_.handles_of(context_id)) thread_domains_.erase(h);
  return {};
}

Result<command::QueryCongestion::Reply> Firmware::run(ContextId, const command::QueryCongestion&) {
  return {{profile_.algorithms, profile_.default_algorithm}};
}

Result<Handle> Firmware::run(ContextId context_id, const command::AllocateDomain&) {
  SOFTHCA_TRY(domains_.check_room());
  const auto [handle, domain] = adopt(domains_, context_id, std::make_unique<DomainObject>());
  domain->id = transport::PdId{handle};
  return handle;
}

Result<> Firmware::run(ContextId context_id, const command::FreeDomain& command) {
  return destroy(domains_, context_id, command.handle);
}

Result<Handle> Firmware::run(ContextId context_id, const command::AllocateThreadDomain&) {
  if (!profile_.has_parent_domains) return unsupported("thread domains with this firmware profile");
  SOFTHCA_TRY(thread_domains_.check_room());
  return thread_domains_.add(context_id, std::make_unique<ThreadDomainObject>());
}

Result<> Firmware::run(ContextId context_id, const command::FreeThreadDomain& command) {
  return destroy(thread_domains_, context_id, command.handle);
}

Result<Handle> Firmware::run(ContextId context_id, const command::AllocateParentDomain& command) {
  if (!profile_.has_parent_domains) return unsupported("parent domains with this firmware profile");
  const auto domain = domains_.find(context_id, command.domain);
  const auto thread =
      command.thread_domain ? thread_domains_.find(context_id, *command.thread_domain) : nullptr;
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(thread);
  SOFTHCA_TRY(domains_.check_room());
  auto parent = std::make_unique<DomainObject>();
  parent->id = (*domain)->id;
  parent->protection = Use<Object>{*domain};
  parent->thread = Use{*thread};
  return domains_.add(context_id, std::move(parent));
}

Result<command::CreateAddress::Reply> Firmware::run(ContextId context_id,
                                                    const command::CreateAddress& command) {
  const auto domain = domains_.find(context_id, command.domain);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(addresses_.check_room());
  const auto path = resolve_path(command.attributes, profile_, platform_);
  SOFTHCA_TRY(path);

  auto address = std::make_unique<AddressObject>();
  address->domain = Use{*domain};
  return command::CreateAddress::Reply{addresses_.add(context_id, std::move(address)), *path};
}

Result<> Firmware::run(ContextId context_id, const command::DestroyAddress& command) {
  return destroy(addresses_, context_id, command.handle);
}

}  // namespace softhca::adapter
