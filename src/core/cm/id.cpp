#include "core/cm/id.hpp"

#include <algorithm>
#include <cerrno>
#include <tuple>

#include <fmt/format.h>

#include "core/base/verbs.hpp"
#include "core/cm/explanation.hpp"

namespace softhca::cm {
namespace {

/// Whether healthy programs are rejected like this. When two processes dial each other at once,
/// middleware keeps one call and refuses the other. And a listener that already serves a program
/// may answer a further request in the data of a rejection, as RTRS does in a failover.
bool is_part_of_protocol(const Agent& agent, const Connection& rejected, const wire::Rej& rej,
                         Instant now) {
  const bool has_answer =
      rejected.is_active() && rej.reason == wire::RejectReason::kConsumer &&
      std::ranges::any_of(rej.private_data, [](auto byte) { return byte != 0; });
  return (has_answer && agent.is_connected_to_port_of(rejected)) ||
         agent.is_crossed(rejected, rej, now);
}

}  // namespace

using Stage = Addressing::Stage;

Id::Id(IdContext& context, Handle handle, Channel& channel, std::uint64_t cookie,
       wire::PortSpace space, ibv_qp_type type)
    : context_{context},
      handle_{handle},
      cookie_{cookie},
      type_{type},
      mailbox_{handle, channel},
      addressing_{context.environment, context.ports, handle, space},
      starting_psn_{static_cast<std::uint32_t>(context.random())} {}

/// Runs `action` on the connection. It returns false if the state does not allow `call`.
template <typename Action>
Result<> Id::act(std::string_view call, Instant now, Action action) {
  if (connection() == nullptr) {
    return refuse(EINVAL, fmt::format("{} is not possible in state {}", call, state_name()));
  }
  if (context_.agent.act(connection_, now, action)) return {};
  Refusal refusal{
      EINVAL, refusal::Sentence{},
      fmt::format("{} is not possible after {}", call, connection()->history().to_string())};
  if (!connection()->is_live()) refusal.reason = refusal::ConnectionEnded{};
  return tl::unexpected{refusal};
}

Result<> Id::listen(std::uint32_t backlog) {
  return addressing_.listen().map(
      [&] { backlog_ = backlog == 0 ? kMaxBacklog : std::min(backlog, kMaxBacklog); });
}

Result<> Id::resolve_address(const std::optional<Endpoint>& source, const Endpoint& destination,
                             Duration timeout, Instant now) {
  return addressing_.resolve_address(source, destination, timeout, now).map([&] {
    poll_address(now);
  });
}

void Id::poll_address(Instant now) {
  if (const std::optional<int> status = addressing_.poll_address(now)) {
    post({.type = *status == 0 ? EventType::kAddrResolved : EventType::kAddrError,
          .status = *status});
  }
  context_.resolutions.set(handle_, addressing_.next_poll());
}

Result<> Id::resolve_route(const std::optional<Path>& route) {
  const auto report = [&](int status) {
    post({.type = status == 0 ? EventType::kRouteResolved : EventType::kRouteError,
          .status = status});
  };
  if (route) return addressing_.set_route(*route).map([&] { report(0); });
  return addressing_.resolve_route().map(report);
}

Result<> Id::connect(const Parameters& parameters, Instant now) {
  if (addressing_.stage() != Stage::kRouteResolved || connection() != nullptr) {
    return refuse(EINVAL, fmt::format("an id connects once, after its route is resolved; this one "
                                      "is in state {}",
                                      state_name()));
  }
  const Path& path = addressing_.path();
  const auto start = [&](auto action) {
    attach(context_.agent.create(path.local.address, path.remote.address));
    context_.agent.act(connection_, now, action);
  };
  if (type_ == IBV_QPT_UD) {
    return make_sidr_req(path, addressing_.space(), parameters).map([&](const auto& request) {
      start([&](Connection& fresh) { fresh.resolve(request, now); });
    });
  }
  return make_req(path, addressing_.space(), type_, parameters, starting_psn_,
                  addressing_.attachment().guid)
      .map([&](const wire::Req& req) {
        start([&](Connection& fresh) { fresh.connect(req, path.packet_lifetime, now); });
      });
}

Result<> Id::accept(std::uint64_t cookie, const Parameters& parameters, Instant now) {
  const auto answer_resolution = [&](const wire::SidrRep& reply) {
    return act("accepting", now, [&](Connection& c) { return c.answer_resolution(reply, now); });
  };
  const auto send_reply = [&](const wire::Rep& rep) {
    return act("accepting", now, [&](Connection& c) { return c.accept(rep, now); });
  };
  Result<> accepted =
      type_ == IBV_QPT_UD
          ? make_sidr_rep(wire::SidrStatus::kSuccess, parameters).and_then(answer_resolution)
          : make_rep(parameters, starting_psn_, addressing_.attachment().guid).and_then(send_reply);
  if (accepted) cookie_ = cookie;
  return reject_if_failed(std::move(accepted), now);
}

Result<> Id::confirm(Instant now) {
  // To Linux this is an accept with no parameters, which answers a datagram id's request too.
  if (type_ == IBV_QPT_UD) return accept(cookie_, {}, now);
  return reject_if_failed(act("establishing", now, [&](Connection& c) { return c.confirm(now); }),
                          now);
}

/// The library has already put the QP in the error state, so there will be no second try. A
/// connection that is established stays, since it cannot be rejected.
Result<> Id::reject_if_failed(Result<> accepted, Instant now) {
  if (accepted || connection() == nullptr) return accepted;
  context_.agent.act(connection_, now, [&](Connection& c) {
    c.set_reject_cause({RejectCause::Kind::kAcceptFailed, softhca::describe(accepted.error())});
  });
  std::ignore = reject(wire::RejectReason::kConsumer, {}, now);
  return accepted;
}

Result<> Id::notify_established(Instant now) {
  if (connection() != nullptr && connection()->state() == State::kEstablished) {
    return refuse(EISCONN, "the connection is already established");
  }
  return act("notifying", now, [&](Connection& c) { return c.establish(now); });
}

Result<> Id::reject(wire::RejectReason reason, const Parameters& parameters, Instant now) {
  if (type_ == IBV_QPT_UD) {
    return make_sidr_rep(wire::SidrStatus::kRejected, parameters).and_then([&](const auto& reply) {
      return act("rejecting", now, [&](Connection& c) { return c.answer_resolution(reply, now); });
    });
  }
  if (parameters.private_data.size() > sizeof wire::Rej::private_data) {
    return refuse(EINVAL, fmt::format("a reject carries at most {} bytes of private data",
                                      sizeof wire::Rej::private_data));
  }
  return act("rejecting", now,
             [&](Connection& c) { return c.reject(reason, parameters.private_data, now); });
}

void Id::note_failure(const std::string& failure, Instant now) {
  if (failure.empty() || connection() == nullptr) return;
  context_.agent.act(connection_, now,
                     [&](Connection& c) { c.set_reject_cause({.failure = failure}); });
}

Result<> Id::disconnect(Instant now) {
  if (addressing_.stage() == Stage::kListening && addressing_.has_device()) return {};
  // Once there is a connection, the call succeeds even if its state leaves nothing to do.
  return act("disconnecting", now, [&](Connection& c) {
    c.disconnect(now);
    return true;
  });
}

Result<> Id::set_ack_timeout(std::uint8_t timeout) {
  if (type_ != IBV_QPT_RC && type_ != IBV_QPT_XRC_SEND) {
    return refuse(EINVAL, "only RC and XRC send QPs have an ACK timeout");
  }
  ack_timeout_ = timeout;
  // A round trip is two lifetimes, which in this encoding is one more.
  addressing_.set_packet_lifetime(timeout == 0 ? 0 : std::min(timeout - 1, 31));
  return {};
}

Result<QpAttributes> Id::qp_attributes(ibv_qp_state state) const {
  if (!addressing_.has_device()) {
    return refuse(EINVAL, "the id has no device yet: bind it to an address, or resolve one");
  }
  if (type_ != IBV_QPT_UD && addressing_.stage() == Stage::kListening) {
    return refuse(EINVAL, "a listener has no QP; use the id that comes with a connection request");
  }
  if (type_ == IBV_QPT_UD || connection() == nullptr) {
    QpAttributes attributes = unconnected_attributes(type_, addressing_.attachment().port);
    attributes.values.qp_state = state;
    return attributes;
  }
  auto attributes =
      connected_attributes(*connection(), type_, state, addressing_.address(), starting_psn_);
  if (!attributes) return attributes;
  ibv_qp_attr& values = attributes->values;
  if (ack_timeout_) values.timeout = *ack_timeout_;
  // A flush takes a responder's resources as a read does, so Linux allows the two together.
  if ((values.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0 &&
      addressing_.attachment().has_flush) {
    values.qp_access_flags |= kAccessFlushGlobal | kAccessFlushPersistent;
  }
  return attributes;
}

Result<> Id::write_event(EventType type, int status, std::uint64_t argument) {
  if (cookie_ == 0) return refuse(EINVAL, "a request gets no events until it has been accepted");
  post({.type = type, .status = status, .argument = argument});
  return {};
}

void Id::take_request(Id& listener, CommId connection_id, const Path& path,
                      const Attachment& attachment, Instant now) {
  attach(connection_id);
  addressing_.adopt(path, attachment);
  const wire::Req* req = connection()->request();
  listener.mailbox_.post({.type = EventType::kConnectRequest,
                          .parameters = req != nullptr
                                            ? parameters_of(*req)
                                            : parameters_of(*connection()->resolution_request()),
                          .is_datagram = req == nullptr,
                          .id = handle_,
                          .cookie = listener.cookie_});
  context_.agent.act(connection_, now, [&](Connection& c) { c.delay_answer(now); });
}

void Id::handle(const Indication& indication, Instant now) {
  // After DISCONNECTED there is only TIMEWAIT_EXIT, and there is none without it.
  if (disconnected_ != (indication.kind == Indication::Kind::kTimeWaitEnded)) return;
  disconnected_ |= indication.kind == Indication::Kind::kDisconnected;

  const Path& path = addressing_.path();
  const std::string rules = indication.evidence == Evidence::kSilence
                                ? context_.environment.rules_behind_silence(path.local.address)
                                : "";
  if (const auto text = explain(indication, *connection(), path, rules)) {
    const auto* rej = std::get_if<wire::Rej>(&indication.answer);
    if (rej != nullptr && is_part_of_protocol(context_.agent, *connection(), *rej, now)) {
      context_.environment.explain_if_program_fails(*text);
    } else {
      context_.environment.explain(*text);
    }
  }
  post(event_for(indication));
  if (indication.kind == Indication::Kind::kReply) {
    context_.agent.act(connection_, now, [&](Connection& c) { c.delay_answer(now); });
  }
}

Event Id::event_for(const Indication& indication) const {
  using Kind = Indication::Kind;
  const int timed_out = indication.evidence == Evidence::kSilence ? -ETIMEDOUT : 0;
  if (const auto* rej = std::get_if<wire::Rej>(&indication.answer)) {
    return {EventType::kRejected, static_cast<int>(rej->reason), parameters_of(*rej)};
  }
  if (const auto* reply = std::get_if<wire::SidrRep>(&indication.answer)) {
    const int status = static_cast<int>(reply->status);
    return {status == 0 ? EventType::kEstablished : EventType::kUnreachable, status,
            parameters_of(*reply), addressing_.address()};
  }
  switch (indication.kind) {
    case Kind::kReply:
      return {EventType::kConnectResponse, 0, parameters_of(*connection()->reply())};
    case Kind::kEstablished: return {EventType::kEstablished};
    case Kind::kDisconnected: return {EventType::kDisconnected, timed_out};
    case Kind::kTimeWaitEnded: return {EventType::kTimeWaitExit};
    default: return {EventType::kUnreachable, timed_out};
  }
}

void Id::close(Instant now) {
  context_.resolutions.set(handle_, kNever);
  if (connection() == nullptr) return;
  context_.ids_by_connection.erase(connection_);
  context_.agent.destroy(std::exchange(connection_, CommId::kNone), now);
}

void Id::lose_device(Instant now) {
  close(now);
  addressing_.lose_device();
  post({.type = EventType::kDeviceRemoval});
}

std::string_view Id::state_name() const {
  return connection() != nullptr ? name_of(connection()->state()) : addressing_.stage_name();
}

std::string Id::describe() const {
  const Path& path = addressing_.path();
  if (addressing_.stage() == Stage::kIdle) return fmt::format("id {}", handle_);
  if (!addressing_.has_peer()) return fmt::format("id {} ({})", handle_, path.local.to_string());
  return fmt::format("id {} ({} to {})", handle_, path.local.to_string(), path.remote.to_string());
}

void Id::attach(CommId connection) {
  connection_ = connection;
  context_.ids_by_connection.emplace(connection, handle_);
}

void Id::post(Event event) {
  // As in Linux, a request that has not been accepted gets no events: the library could not tell
  // whose they are.
  if (cookie_ == 0) return;
  event.is_datagram = type_ == IBV_QPT_UD;
  event.id = handle_;
  event.cookie = cookie_;
  mailbox_.post(std::move(event));
}

}  // namespace softhca::cm
