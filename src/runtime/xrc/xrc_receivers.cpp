#include "runtime/xrc/xrc_receivers.hpp"

#include <future>

#include "core/device/verb_checks.hpp"
#include "os/random.hpp"

namespace softhca::runtime {
namespace {

constexpr std::uint64_t kLargestErrno = 4095;

tl::unexpected<Refusal> no_such_receiver(Qpn qp) {
  return bad_value("qp_num", qp.value(), "the domain has no such QP, or its creator has exited");
}

}  // namespace

XrcReceivers::XrcReceivers(const Devices& devices, Directory& directory, Log& log)
    : directory_{directory},
      log_{log},
      rpc_{directory,
           {.answer = std::bind_front(&XrcReceivers::answer, this),
            .on_caller_gone = std::bind_front(&XrcReceivers::on_caller_gone, this),
            .on_callee_gone = std::bind_front(&XrcReceivers::on_callee_gone, this)}},
      forwarding_{devices, rpc_} {}

// ---- The holder's side ----

void XrcReceivers::keep_domain(const ContextRef& holder, adapter::Handle domain,
                               XrcMembership membership) {
  const std::scoped_lock lock{holds_mutex_};
  memberships_.try_emplace({holder.device, domain}, holder, std::move(membership));
}

void XrcReceivers::close_domain(const Device& device, adapter::Handle domain) {
  const std::scoped_lock lock{holds_mutex_};
  memberships_.erase({&device, domain});
}

Result<XrcReceivers::Held> XrcReceivers::create(const ContextRef& holder,
                                                const transport::XrcDomain& domain,
                                                transport::Listener& listener) {
  using namespace adapter::command;
  const std::scoped_lock lock{receivers_mutex_};
  const auto context = own_context_on(*holder.device);
  SOFTHCA_TRY(context);
  auto receiver = std::make_unique<Receiver>(*this);
  const auto domain_handle = context->execute(OpenXrcDomain{domain});
  SOFTHCA_TRY(domain_handle);
  const auto created = context->execute(CreateQp{.type = IBV_QPT_XRC_RECV,
                                                 .listener = receiver.get(),
                                                 .xrc_domain = *domain_handle,
                                                 .xrc_forwarder = &forwarding_});
  if (!created) {
    (void)context->execute(CloseXrcDomain{*domain_handle});
    return tl::unexpected{created.error()};
  }
  receiver->context = *context;
  receiver->domain = domain;
  receiver->domain_handle = *domain_handle;
  receiver->handle = created->handle;

  const Held held{XrcHold{random_number()}, created->object->qp->number()};
  const std::scoped_lock holds_lock{holds_mutex_};
  receiver->holders[held.hold] = nullptr;
  holds_[held.hold] = {holder, held.qp, &listener};
  receivers_[held.qp.value()] = std::move(receiver);
  return held;
}

Result<XrcReceivers::Held> XrcReceivers::open(const ContextRef& holder,
                                              const transport::XrcDomain& domain, Qpn qp,
                                              transport::Listener& listener) {
  const XrcHold hold{random_number()};
  SOFTHCA_TRY(ask({.action = XrcCommand::Action::kOpen, .qp = qp, .hold = hold, .domain = domain}));
  const std::scoped_lock lock{holds_mutex_};
  holds_[hold] = {holder, qp, &listener};
  return Held{hold, qp};
}

Result<> XrcReceivers::modify(XrcHold hold, const ibv_qp_attr& attributes, int mask) {
  SOFTHCA_TRY(
      ask(hold, {.action = XrcCommand::Action::kModify, .mask = mask, .attributes = attributes}));
  return {};
}

Result<ibv_qp_attr> XrcReceivers::query(XrcHold hold) {
  return ask(hold, {.action = XrcCommand::Action::kQuery});
}

Result<> XrcReceivers::release(XrcHold hold) {
  // A QP whose process has gone needs no releasing.
  const auto released = ask(hold, {.action = XrcCommand::Action::kRelease});
  const std::scoped_lock lock{holds_mutex_};
  const bool was_held = holds_.erase(hold) != 0;
  if (!was_held) SOFTHCA_TRY(released);
  return {};
}

void XrcReceivers::release_all(const ContextRef& holder) {
  std::unique_lock lock{holds_mutex_};
  std::erase_if(memberships_, [&](const auto& entry) { return entry.second.first == holder; });
  const std::map<XrcHold, LocalHold> holds = holds_;
  lock.unlock();
  for (const auto& [hold, local] : holds) {
    if (local.holder == holder) (void)release(hold);
  }
}

Result<ibv_qp_attr> XrcReceivers::ask(XrcHold hold, XrcCommand command) {
  std::unique_lock lock{holds_mutex_};
  const auto found = holds_.find(hold);
  if (found == holds_.end()) return refuse(EINVAL, refusal::StaleHandle{"QP", 0});
  command.hold = hold;
  command.qp = found->second.qp;
  lock.unlock();
  return ask(command);
}

Result<ibv_qp_attr> XrcReceivers::ask(const XrcCommand& command) {
  const NoCancel guard;
  return directory_.owns(adapter::block_of(command.qp)) ? execute(nullptr, command)
                                                        : ask_another_process(command);
}

Result<ibv_qp_attr> XrcReceivers::ask_another_process(const XrcCommand& command) {
  const auto promise = std::make_shared<std::promise<std::optional<XrcCommandReport>>>();
  auto future = promise->get_future();
  const auto on_answer = [promise](std::optional<Bytes> answer) {
    promise->set_value(answer ? take_front<XrcCommandReport>(*answer) : std::nullopt);
  };
  const bool is_sent = rpc_.call(adapter::block_of(command.qp),
                                 compose({}, XrcCall::kQpCommand, command), on_answer);
  if (!is_sent) return no_such_receiver(command.qp);
  if (future.wait_for(5s) == std::future_status::timeout) {
    log_.notice("waiting for the process that created an XRC receive QP; is it stopped?");
  }
  const std::optional<XrcCommandReport> report = future.get();
  if (!report || report->error > kLargestErrno) return no_such_receiver(command.qp);
  if (report->error == 0) return report->attributes;
  return refuse(static_cast<int>(report->error),
                refusal::SystemError{"do that in the process that created the QP"});
}

void XrcReceivers::raise(XrcHold hold, ibv_event_type type) {
  const std::scoped_lock lock{holds_mutex_};
  const auto found = holds_.find(hold);
  if (found != holds_.end()) found->second.listener->on_async_event(type);
}

void XrcReceivers::on_callee_gone(adapter::Block block) {
  const std::scoped_lock lock{holds_mutex_};
  for (const auto& [hold, local] : holds_) {
    if (adapter::block_of(local.qp) == block) local.listener->on_async_event(IBV_EVENT_QP_FATAL);
  }
}

// ---- The QP's side ----

void XrcReceivers::Receiver::on_async_event(ibv_event_type type) {
  const std::scoped_lock lock{owner.holds_mutex_};
  for (const auto& [hold, holder] : holders) {
    if (holder) {
      owner.rpc_.call_back(holder, compose({}, XrcCall::kQpEvent, XrcEvent{hold, type}),
                           [](auto) {});
    } else {
      owner.raise(hold, type);
    }
  }
}

Result<ContextRef> XrcReceivers::own_context_on(Device& device) {
  if (const auto known = own_contexts_.find(&device); known != own_contexts_.end()) {
    return known->second;
  }
  return device.execute({}, adapter::command::OpenContext{}).map([&](adapter::ContextId id) {
    return own_contexts_[&device] = {&device, id};
  });
}

void XrcReceivers::answer(const Directory::Channel& caller, Bytes request,
                          const Rpc::Reply& reply) {
  const auto call = take_front<XrcCall>(request);
  if (call == XrcCall::kRequest) return forwarding_.answer(*caller, request, reply);
  if (call == XrcCall::kQpEvent) {
    const auto event = take_front<XrcEvent>(request);
    if (event && event->type <= IBV_EVENT_QP_LAST_WQE_REACHED) {
      raise(event->hold, static_cast<ibv_event_type>(event->type));
    }
  } else if (const auto command = take_front<XrcCommand>(request)) {
    const auto result = execute(caller, *command);
    return reply(
        compose({}, XrcCommandReport{static_cast<std::uint64_t>(result ? 0 : result.error().error),
                                     result.value_or(ibv_qp_attr{})}));
  }
  reply({});
}

Result<ibv_qp_attr> XrcReceivers::execute(const Directory::Channel& caller,
                                          const XrcCommand& command) {
  using enum XrcCommand::Action;
  const std::scoped_lock lock{receivers_mutex_};
  const auto found = receivers_.find(command.qp.value());
  if (found == receivers_.end()) return no_such_receiver(command.qp);
  Receiver& receiver = *found->second;

  std::unique_lock holds_lock{holds_mutex_};
  if (command.action == kOpen && command.domain == receiver.domain) {
    receiver.holders[command.hold] = caller;
  }
  if (!receiver.holders.contains(command.hold)) return no_such_receiver(command.qp);
  if (command.action == kRelease) receiver.holders.erase(command.hold);
  holds_lock.unlock();

  if (command.action == kQuery) {
    return receiver.context.execute(adapter::command::QueryQp{receiver.handle});
  }
  if (command.action == kModify) SOFTHCA_TRY(modify_here(receiver, command));
  SOFTHCA_TRY(destroy_if_unheld(command.qp));
  return ibv_qp_attr{};
}

Result<> XrcReceivers::modify_here(Receiver& receiver, const XrcCommand& command) {
  const auto mask = static_cast<int>(command.mask);
  Device& device = *receiver.context.device;
  const ibv_ah_attr& peer = command.attributes.ah_attr;
  const bool names_peer = (mask & IBV_QP_AV) != 0;
  if (names_peer) SOFTHCA_TRY(adapter::check_port(peer.port_num, device.profile()));
  const bool is_remote =
      names_peer && !device.port(peer.port_num).locate(device.destination_of(peer));
  // A request may arrive before the command returns.
  if (is_remote) {
    forwarding_.set_ingress(command.qp, device.port(peer.port_num).ingress_of_admitted());
  }
  SOFTHCA_TRY(receiver.context.execute(
      adapter::command::ModifyQp{receiver.handle, receiver.last_state, command.attributes, mask}));
  if (names_peer && !is_remote) forwarding_.set_ingress(command.qp, {});
  if ((mask & IBV_QP_STATE) != 0) receiver.last_state = command.attributes.qp_state;
  return {};
}

Result<> XrcReceivers::destroy_if_unheld(Qpn qp) {
  using namespace adapter::command;
  const Receiver& receiver = *receivers_.at(qp.value());
  if (!receiver.holders.empty()) return {};
  const ContextRef context = receiver.context;
  const adapter::Handle domain = receiver.domain_handle;
  SOFTHCA_TRY(context.execute(DestroyQp{receiver.handle}));
  receivers_.erase(qp.value());
  forwarding_.set_ingress(qp, {});
  return context.execute(CloseXrcDomain{domain});
}

void XrcReceivers::on_caller_gone(const PeerChannel& caller) {
  forwarding_.on_caller_gone(caller);
  const std::scoped_lock lock{receivers_mutex_};
  std::vector<Qpn> affected;
  std::unique_lock holds_lock{holds_mutex_};
  for (const auto& [number, receiver] : receivers_) {
    const std::size_t released = std::erase_if(
        receiver->holders, [&](const auto& entry) { return entry.second.get() == &caller; });
    if (released != 0) affected.emplace_back(number);
  }
  holds_lock.unlock();
  for (const Qpn qp : affected) (void)destroy_if_unheld(qp);
}

}  // namespace softhca::runtime
