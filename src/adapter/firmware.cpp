// The commands for sessions, congestion control, protection domains and address handles.
#include "adapter/firmware.hpp"

#include "adapter/verb_checks.hpp"

namespace softhca::adapter {

Firmware::Firmware(Profile profile, Platform& platform, transport::KeyTable& keys)
    : profile_{std::move(profile)}, platform_{platform}, keys_{keys} {}

Firmware::~Firmware() {
  for (const auto& [handle, domain] : domains_.all()) domain->protection = {};
}

Result<Session> Firmware::run(Session, const command::OpenSession&) {
  return Session{++sessions_opened_};
}

Result<> Firmware::run(Session session, const command::CloseSession&) {
  using namespace command;
  for (const Handle handle : qps_.handles_of(session)) {
    QpObject& object = **qps_.find(session, handle);
    while (!object.groups.empty()) detach(object, object.groups.back());
    SOFTHCA_TRY(run(session, DestroyQp{handle}));
  }
  for (const Handle h : srqs_.handles_of(session)) SOFTHCA_TRY(run(session, DestroySrq{h}));
  for (const Handle h : cqs_.handles_of(session)) SOFTHCA_TRY(run(session, DestroyCq{h}));
  for (const Handle h : addresses_.handles_of(session)) addresses_.erase(h);
  for (const Handle h : windows_.handles_of(session)) SOFTHCA_TRY(run(session, FreeWindow{h}));
  for (const Handle h : regions_.handles_of(session)) {
    SOFTHCA_TRY(run(session, DeregisterRegion{h}));
  }
  for (const Handle h : device_memory_.handles_of(session)) device_memory_.erase(h);
  for (const Handle h : xrc_domains_.handles_of(session)) xrc_domains_.erase(h);
  for (const Handle h : domains_.handles_of(session)) (*domains_.find(session, h))->protection = {};
  for (const Handle h : domains_.handles_of(session)) SOFTHCA_TRY(run(session, FreeDomain{h}));
  for (const Handle h : thread_domains_.handles_of(session)) thread_domains_.erase(h);
  return {};
}

Result<command::QueryCongestion::Reply> Firmware::run(Session, const command::QueryCongestion&) {
  return {{profile_.algorithms, profile_.default_algorithm}};
}

Result<Handle> Firmware::run(Session session, const command::AllocateDomain&) {
  SOFTHCA_TRY(domains_.check_room());
  const auto [handle, domain] = adopt(domains_, session, std::make_unique<DomainObject>());
  domain->id = transport::Domain{handle};
  return handle;
}

Result<> Firmware::run(Session session, const command::FreeDomain& command) {
  return destroy(domains_, session, command.handle);
}

Result<Handle> Firmware::run(Session session, const command::AllocateThreadDomain&) {
  if (!profile_.has_parent_domains) return unsupported("thread domains with this firmware profile");
  SOFTHCA_TRY(thread_domains_.check_room());
  return thread_domains_.add(session, std::make_unique<ThreadDomainObject>());
}

Result<> Firmware::run(Session session, const command::FreeThreadDomain& command) {
  return destroy(thread_domains_, session, command.handle);
}

Result<Handle> Firmware::run(Session session, const command::AllocateParentDomain& command) {
  if (!profile_.has_parent_domains) return unsupported("parent domains with this firmware profile");
  const auto domain = domains_.find(session, command.domain);
  const auto thread =
      command.thread_domain ? thread_domains_.find(session, *command.thread_domain) : nullptr;
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(thread);
  SOFTHCA_TRY(domains_.check_room());
  auto parent = std::make_unique<DomainObject>();
  parent->id = (*domain)->id;
  parent->protection = Use<Object>{*domain};
  parent->thread = Use{*thread};
  return domains_.add(session, std::move(parent));
}

Result<command::CreateAddress::Reply> Firmware::run(Session session,
                                                    const command::CreateAddress& command) {
  const auto domain = domains_.find(session, command.domain);
  SOFTHCA_TRY(domain);
  SOFTHCA_TRY(addresses_.check_room());
  const auto path = resolve_path(command.attributes, profile_, platform_);
  SOFTHCA_TRY(path);

  auto address = std::make_unique<AddressObject>();
  address->domain = Use{*domain};
  return command::CreateAddress::Reply{addresses_.add(session, std::move(address)), *path};
}

Result<> Firmware::run(Session session, const command::DestroyAddress& command) {
  return destroy(addresses_, session, command.handle);
}

}  // namespace softhca::adapter
