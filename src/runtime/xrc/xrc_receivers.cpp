#include "runtime/xrc/xrc_receivers.hpp"

#include <future>

#include "os/random.hpp"

namespace softhca::runtime {
namespace {

constexpr CallLines::CallerId kThisProcess = 0;
constexpr std::uint64_t kLargestErrno = 4095;

tl::unexpected<Refusal> no_such_receiver(Qpn qp) {
  return bad_value("qp_num", qp.value(), "the domain has no such QP, or its creator has exited");
}

}  // namespace

XrcReceivers::XrcReceivers(Device& device, adapter::Platform& platform, Directory& directory,
                           EventLoop& loop)
    : device_{device},
      directory_{directory},
      lines_{directory,
             loop,
             {.answer = std::bind_front(&XrcReceivers::answer, this),
              .on_caller_gone = [this](auto caller) { on_caller_gone(caller); },
              .on_callee_gone = [this](auto block) { on_callee_gone(block); }}},
      forwarding_{platform, device.port(), lines_} {}

// ---- The holder's side ----

void XrcReceivers::admit(adapter::ContextId holder, adapter::Handle domain,
                         XrcMembership membership) {
  const std::scoped_lock lock{holds_mutex_};
  memberships_.try_emplace(domain, holder, std::move(membership));
}

void XrcReceivers::dismiss(adapter::Handle domain) {
  const std::scoped_lock lock{holds_mutex_};
  memberships_.erase(domain);
}

Result<XrcReceivers::Held> XrcReceivers::create(adapter::ContextId holder,
                                                const transport::XrcDomain& domain,
                                                transport::Listener& listener) {
  using namespace adapter::command;
  const std::scoped_lock lock{receivers_mutex_};
  if (!context_id_) {
    const auto context_id = device_.execute({}, OpenContext{});
    SOFTHCA_TRY(context_id);
    context_id_ = *context_id;
  }
  auto receiver = std::make_unique<Receiver>(*this);
  const auto domain_handle = device_.execute(*context_id_, OpenXrcDomain{domain});
  SOFTHCA_TRY(domain_handle);
  const auto created = device_.execute(*context_id_, CreateQp{.type = IBV_QPT_XRC_RECV,
                                                              .listener = receiver.get(),
                                                              .xrc_domain = *domain_handle,
                                                              .xrc_forwarder = &forwarding_});
  if (!created) {
    (void)device_.execute(*context_id_, CloseXrcDomain{*domain_handle});
    return tl::unexpected{created.error()};
  }
  receiver->domain = domain;
  receiver->domain_handle = *domain_handle;
  receiver->handle = created->handle;

  const Held held{XrcHold{random_number()}, created->object->qp->number()};
  const std::scoped_lock holds_lock{holds_mutex_};
  receiver->holders[held.hold] = {kThisProcess, 0};
  holds_[held.hold] = {holder, held.qp, &listener};
  receivers_[held.qp.value()] = std::move(receiver);
  return held;
}

Result<XrcReceivers::Held> XrcReceivers::open(adapter::ContextId holder,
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
  if (holds_.erase(hold) == 0) SOFTHCA_TRY(released);
  return {};
}

void XrcReceivers::release_all(adapter::ContextId holder) {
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

Result<ibv_qp_attr> XrcReceivers::ask(XrcCommand command) {
  const NoCancel guard;
  command.block = directory_.first_block();
  return directory_.owns(adapter::block_of(command.qp)) ? obey(kThisProcess, command)
                                                        : ask_another_process(command);
}

Result<ibv_qp_attr> XrcReceivers::ask_another_process(const XrcCommand& command) {
  const auto promise = std::make_shared<std::promise<std::optional<XrcCommandReport>>>();
  auto future = promise->get_future();
  const auto on_answer = [promise](std::optional<Bytes> answer) {
    promise->set_value(answer ? take_front<XrcCommandReport>(*answer) : std::nullopt);
  };
  if (!lines_.call(adapter::block_of(command.qp), compose({}, XrcCall::kQpCommand, command),
                   on_answer)) {
    return no_such_receiver(command.qp);
  }
  if (future.wait_for(5s) == std::future_status::timeout) {
    device_.log().notice("waiting for the process that created an XRC receive QP; is it stopped?");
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
    if (holder.caller == kThisProcess) {
      owner.raise(hold, type);
    } else {
      owner.lines_.call(holder.block, compose({}, XrcCall::kQpEvent, XrcEvent{hold, type}),
                        [](auto) {});
    }
  }
}

void XrcReceivers::answer(CallLines::CallerId caller, Bytes request,
                          const CallLines::Reply& reply) {
  const auto call = take_front<XrcCall>(request);
  if (call == XrcCall::kRequest) return forwarding_.answer(caller, request, reply);
  if (call == XrcCall::kQpEvent) {
    const auto event = take_front<XrcEvent>(request);
    if (event && event->type <= IBV_EVENT_QP_LAST_WQE_REACHED) {
      raise(event->hold, static_cast<ibv_event_type>(event->type));
    }
  } else if (const auto command = take_front<XrcCommand>(request)) {
    const auto result = obey(caller, *command);
    return reply(
        compose({}, XrcCommandReport{static_cast<std::uint64_t>(result ? 0 : result.error().error),
                                     result.value_or(ibv_qp_attr{})}));
  }
  reply({0});
}

Result<ibv_qp_attr> XrcReceivers::obey(CallLines::CallerId caller, const XrcCommand& command) {
  using namespace adapter::command;
  const std::scoped_lock lock{receivers_mutex_};
  const auto found = receivers_.find(command.qp.value());
  if (found == receivers_.end() || !context_id_) return no_such_receiver(command.qp);
  Receiver& receiver = *found->second;

  std::unique_lock holds_lock{holds_mutex_};
  if (command.action == XrcCommand::Action::kOpen && command.domain == receiver.domain &&
      command.block < adapter::kBlockCount) {
    receiver.holders[command.hold] = {caller, command.block};
  }
  if (!receiver.holders.contains(command.hold)) return no_such_receiver(command.qp);
  if (command.action == XrcCommand::Action::kRelease) receiver.holders.erase(command.hold);
  holds_lock.unlock();

  if (command.action == XrcCommand::Action::kQuery) {
    return device_.execute(*context_id_, QueryQp{receiver.handle});
  }
  if (command.action == XrcCommand::Action::kModify) {
    const bool names_peer = (command.mask & IBV_QP_AV) != 0;
    const bool is_remote = names_peer && !device_.port().index_of(
                                             Gid::from_bytes(&command.attributes.ah_attr.grh.dgid));
    // A request may arrive before the command returns.
    if (is_remote) forwarding_.set_remote(command.qp, true);
    SOFTHCA_TRY(device_.execute(*context_id_, ModifyQp{receiver.handle, receiver.last_state,
                                                       command.attributes, command.mask}));
    if (names_peer) forwarding_.set_remote(command.qp, is_remote);
    if ((command.mask & IBV_QP_STATE) != 0) receiver.last_state = command.attributes.qp_state;
  }
  SOFTHCA_TRY(destroy_if_unheld(command.qp));
  return ibv_qp_attr{};
}

Result<> XrcReceivers::destroy_if_unheld(Qpn qp) {
  using namespace adapter::command;
  const Receiver& receiver = *receivers_.at(qp.value());
  if (!receiver.holders.empty() || !context_id_) return {};
  SOFTHCA_TRY(device_.execute(*context_id_, DestroyQp{receiver.handle}));
  const adapter::Handle domain = receiver.domain_handle;
  receivers_.erase(qp.value());
  forwarding_.set_remote(qp, false);
  return device_.execute(*context_id_, CloseXrcDomain{domain});
}

void XrcReceivers::on_caller_gone(CallLines::CallerId caller) {
  forwarding_.on_caller_gone(caller);
  const std::scoped_lock lock{receivers_mutex_};
  std::vector<Qpn> affected;
  std::unique_lock holds_lock{holds_mutex_};
  for (const auto& [number, receiver] : receivers_) {
    const auto is_callers = [&](const auto& entry) { return entry.second.caller == caller; };
    if (std::erase_if(receiver->holders, is_callers) != 0) affected.emplace_back(number);
  }
  holds_lock.unlock();
  for (const Qpn qp : affected) (void)destroy_if_unheld(qp);
}

}  // namespace softhca::runtime
