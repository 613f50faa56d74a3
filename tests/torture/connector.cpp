#include "torture/connector.hpp"

namespace softhca::torture {
namespace {

constexpr std::uint16_t kListeningPort = 7174;
constexpr std::uint64_t kCookie = 1;
constexpr std::uint8_t kRetryCount = 7;
/// Brings the manager's timeouts down from seconds to those of the transport.
constexpr double kTimeoutScale = 1.0 / 256;

/// The receiver can tell from a QP's number what private data came with it.
std::vector<std::uint8_t> greeting_of(Qpn qp) {
  const std::string text = fmt::format("this is QP {}", qp.value());
  return {text.begin(), text.end()};
}

void expect_greeting(const cm::Parameters& parameters) {
  const std::vector<std::uint8_t> greeting = greeting_of(parameters.qpn);
  TORTURE_EXPECT(parameters.private_data.size() >= greeting.size() &&
                     std::equal(greeting.begin(), greeting.end(), parameters.private_data.begin()),
                 "the private data of QP {:#x} has changed", parameters.qpn.value());
}

}  // namespace

Connector::Connector(Process& process, std::function<Endpoint&()> make_endpoint)
    : process_{process},
      world_{process.world},
      make_endpoint_{std::move(make_endpoint)},
      manager_{*this,
               {.owner = static_cast<cm::Owner>(process.node.index() + 1),
                .seed = static_cast<std::uint32_t>(world_.dice.bits()),
                .timeout_scale = kTimeoutScale}},
      alarm_{world_.scheduler, [this] {
               manager_.handle_timeout(now());
               settle();
             }} {
  process.node.on_management_packet = [this](const transport::Arrival& packet) {
    const std::optional<wire::CmMessage> message = wire::decode_mad(packet.payload);
    TORTURE_EXPECT(message, "a message of the connection manager cannot be decoded");
    TORTURE_TRACE("    node {} gets {}", process_.node.index(), wire::name_of(message->body));
    if (std::holds_alternative<wire::Req>(message->body) && is_backlog_full()) {
      world_.network.note_full_backlog();
    }
    manager_.agent().handle_packet({packet.path->source, packet.path->destination, *message},
                                   now());
    settle();
  };
  cm::Id& listener = create_id();
  backlog_ = world_.dice.one_of({1, 16});
  TORTURE_EXPECT(listener.addressing().bind({process.node.address(), kListeningPort}) &&
                     listener.listen(backlog_),
                 "an id cannot listen");
}

Result<cm::Attachment> Connector::attach(const Gid& address) {
  if (address != process_.node.address()) return refuse(EADDRNOTAVAIL, "another node's address");
  return cm::Attachment{.guid = process_.node.index() + 1, .mtu = world_.port_mtu};
}

Result<cm::Route> Connector::find_route(const Gid& /*source*/,
                                        const cm::Endpoint& /*destination*/) {
  return cm::Route{process_.node.address()};
}

cm::Id& Connector::create_id() {
  const auto handle = manager_.create_id(channel_, kCookie, wire::PortSpace::kTcp, IBV_QPT_RC);
  return *manager_.find(channel_, handle.value()).value();
}

bool Connector::is_backlog_full() const {
  return std::ranges::count(channel_.events, cm::EventType::kConnectRequest, &cm::Event::type) >=
         backlog_;
}

void Connector::settle() {
  manager_.settle(now());
  while (const std::optional<cm::Packet> packet = manager_.agent().poll_packet()) {
    process_.node.send_management_packet(packet->destination, wire::encode_mad(packet->message));
  }
  alarm_.ring_by(manager_.deadline());
}

// ---- Calls ----

void Connector::connect_to(const Process& callee) {
  Dice& dice = world_.dice;
  Endpoint& endpoint = make_endpoint_();
  cm::Id& id = create_id();
  calls_[id.handle()] = {&id, &endpoint, mishaps()};
  const cm::Parameters parameters{.qpn = endpoint.number(),
                                  .responder_resources = dice.one_of<std::uint8_t>({1, 8}),
                                  .initiator_depth = dice.one_of<std::uint8_t>({1, 8}),
                                  .retry_count = kRetryCount,
                                  .rnr_retry_count = kRetryCount,
                                  .private_data = greeting_of(endpoint.number())};
  TORTURE_TRACE("QP {:#x} connects to node {}", endpoint.number().value(), callee.node.index());
  TORTURE_EXPECT(id.set_ack_timeout(12) &&
                     id.resolve_address({}, {callee.node.address(), kListeningPort}, 1s, now()) &&
                     id.resolve_route() && id.connect(parameters, now()),
                 "an id cannot connect");
  settle();
}

void Connector::hang_up_any() {
  if (calls_.empty()) return;
  const Call& call =
      std::next(calls_.begin(), static_cast<int>(world_.dice.below(calls_.size())))->second;
  if (world_.dice.one_in(2)) {
    destroy(call);
  } else if (call.is_established) {
    TORTURE_TRACE("QP {:#x} disconnects", call.endpoint->number().value());
    call.endpoint->stop();
    TORTURE_EXPECT(call.id->disconnect(now()), "an id cannot disconnect");
  }
  settle();
}

void Connector::destroy(const Call& call) {
  TORTURE_TRACE("the id of QP {:#x} is destroyed", call.endpoint->number().value());
  if (call.endpoint->is_open()) call.endpoint->destroy();
  const cm::Handle handle = call.id->handle();
  manager_.destroy_id(*call.id, now());
  calls_.erase(handle);
}

bool Connector::make_ready(const Call& call) {
  call.endpoint->model().set_retries(kRetryCount, kRetryCount);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    // The connection may have ended since the event was queued.
    const Result<cm::QpAttributes> step = call.id->qp_attributes(state);
    if (!step || !call.endpoint->modify(state, step->values, step->mask)) return false;
  }
  return call.endpoint->modify(IBV_QPS_RTS, {.min_rnr_timer = 12}, IBV_QP_MIN_RNR_TIMER);
}

// ---- Events ----

void Connector::serve(bool is_fickle) {
  using enum cm::EventType;
  while (const std::optional<cm::Event> event = manager_.collect(channel_)) {
    TORTURE_TRACE("node {} gets event {} with status {} for id {}", process_.node.index(),
                  static_cast<int>(event->type), event->status, event->id);
    switch (event->type) {
      case kAddrResolved:
      case kRouteResolved:
      case kTimeWaitExit: break;
      case kConnectRequest: take_request(*event, is_fickle); break;
      case kConnectResponse: take_response(calls_.at(event->id), *event, is_fickle); break;
      case kEstablished: {
        Call& call = calls_.at(event->id);
        TORTURE_EXPECT(!std::exchange(call.is_established, true) && !call.has_ended &&
                           call.endpoint->peer() != nullptr,
                       "QP {:#x} was established out of turn", call.endpoint->number().value());
        ++tally()["CM: established"];
        call.endpoint->start();
        break;
      }
      default: take_ending(calls_.at(event->id), *event);
    }
    settle();
  }
}

void Connector::take_request(const cm::Event& event, bool is_fickle) {
  expect_greeting(event.parameters);
  cm::Id& id = *manager_.find(channel_, event.id).value();
  const Call& call = calls_[event.id] = {&id, &make_endpoint_(), mishaps()};
  cm::Parameters parameters = event.parameters;
  parameters.qpn = call.endpoint->number();
  parameters.private_data = greeting_of(parameters.qpn);
  if ((is_fickle && world_.dice.one_in(8)) || !make_ready(call) ||
      !id.accept(kCookie, parameters, now())) {
    destroy(call);
  }
}

void Connector::take_response(Call& call, const cm::Event& event, bool is_fickle) {
  expect_greeting(event.parameters);
  Endpoint& callee = *world_.endpoint_by_number.at(event.parameters.qpn.value());
  TORTURE_EXPECT(call.endpoint->peer() == nullptr && callee.peer() == nullptr && !call.has_ended,
                 "QP {:#x} got a response out of turn", call.endpoint->number().value());
  Endpoint::pair(*call.endpoint, callee);
  if ((is_fickle && world_.dice.one_in(10)) || !make_ready(call) || !call.id->confirm(now())) {
    return destroy(call);
  }
  call.is_established = true;
  call.endpoint->start();
}

bool Connector::excuses(const Call& call, const cm::Event& ending) const {
  // Of 16 tries, a program that is slow to answer uses up two: one queues the event, and the next
  // draws an MRA.
  constexpr std::uint32_t kTriesToHarm = 14;
  // No QP is in two connections.
  if (ending.status == static_cast<int>(wire::RejectReason::kStaleConnection)) return false;
  if (mishaps() - call.earlier_mishaps >= kTriesToHarm) return true;

  // A program that hangs up stops its QP first.
  const Endpoint* peer = call.endpoint->peer();
  if (call.endpoint->is_down() || (peer != nullptr && peer->is_down())) return true;
  if (peer != nullptr) return false;
  // A request that was sent again may be accepted after its id has gone, and then meets silence.
  return ending.type == cm::EventType::kRejected || !call.id->connection()->is_active();
}

void Connector::take_ending(Call& call, const cm::Event& event) {
  using enum cm::EventType;
  Endpoint& endpoint = *call.endpoint;
  const std::uint32_t number = endpoint.number().value();
  TORTURE_EXPECT(!std::exchange(call.has_ended, true), "QP {:#x} was told twice that it had ended",
                 number);
  TORTURE_EXPECT(excuses(call, event),
                 "the connection of QP {:#x} had no reason to end with event {}, status {}", number,
                 static_cast<int>(event.type), event.status);
  ++tally()[event.type == kRejected       ? "CM: rejected"
            : event.type == kDisconnected ? "CM: disconnected"
                                          : "CM: unreachable"];
  endpoint.stop();
  call.id->disconnect(now());
}

// ---- The end ----

bool Connector::is_connected(const Endpoint& endpoint) const {
  return std::ranges::any_of(calls_, [&](const auto& entry) {
    const Call& call = entry.second;
    return call.endpoint == &endpoint && call.is_established &&
           call.id->connection()->state() == cm::State::kEstablished;
  });
}

bool Connector::has_settled(const std::deque<Connector>& all) const {
  return channel_.events.empty() && std::ranges::all_of(calls_, [&](const auto& entry) {
           const Call& call = entry.second;
           if (call.has_ended) return !call.id->connection()->is_live();
           const Endpoint* peer = call.endpoint->peer();
           return is_connected(*call.endpoint) &&
                  all[peer->process().node.index()].is_connected(*peer);
         });
}

void Connector::close() {
  manager_.close(channel_, now());
  calls_.clear();
  settle();
}

void Connector::expect_nothing_left() {
  TORTURE_EXPECT(manager_.id_count() == 0 && manager_.agent().size() == 0 &&
                     manager_.deadline() == kNever && claims_ == 0 && channel_.events.empty(),
                 "node {} is left with an id, a connection, a timer, a port or an event",
                 process_.node.index());
}

}  // namespace softhca::torture
