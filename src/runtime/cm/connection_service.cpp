#include "runtime/cm/connection_service.hpp"

#include <thread>

#include "os/exit_lock.hpp"
#include "os/random.hpp"
#include "runtime/links/udp/network.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {
namespace {

// How soon to try again when a receiver has no room. The rest grows while it makes none.
constexpr Duration kShortestBacklogRest = 200us;
constexpr Duration kLongestBacklogRest = 100ms;

}  // namespace

ConnectionService::Running::Running(const Surroundings& surroundings, PortRegistry ports,
                                    cm::Owner owner)
    : self{owner},
      environment{surroundings, std::move(ports)},
      manager{environment,
              {.guid = surroundings.port.guid(),
               .owner = owner,
               .seed = static_cast<std::uint32_t>(random_number()),
               .timeout_scale = surroundings.settings.timeout_scale,
               .fabric = static_cast<cm::FabricTag>(
                   hash_to_bits(surroundings.settings.fabric, cm::kFabricTagBits)),
               .reports_deaths_at = [this](const Gid& at) { return environment.is_local(at); }}} {}

/// As run(), for what the progress thread brings.
template <typename Action>
void ConnectionService::serve(Action action) {
  if (const auto started = start(); !started) {
    return surroundings_.log.notice(describe(started.error()));
  }
  run([&](cm::Manager& manager, Instant time) { action(manager.agent(), time); });
}

ConnectionService::ConnectionService(const Surroundings& surroundings, EventLoop& loop)
    : surroundings_{surroundings},
      management_port_{
          surroundings,
          loop,
          {.on_packet =
               [this](const cm::Packet& packet, const Ingress& ingress) {
                 serve([&](cm::Agent&, Instant time) { send_within_host(packet, ingress, time); });
               },
           .on_bounce = [this](const cm::Packet& packet) { take_bounce(packet); }}},
      alarm_{loop.add_alarm([this] { take_alarm(); })},
      exchange_{surroundings.directory} {
  Directory& directory = surroundings.directory;
  directory.on_message(Topic::kCmEnvelope, [this](const auto& message) { take_envelope(message); });
  directory.on_hang_up([this](const Peer& peer) { take_hang_up(peer); });
  surroundings.network.on_open(
      [this](const UdpPort& port) { return management_port_.listen(port); });
}

Result<> ConnectionService::start() {
  const NoCancel guard;
  const std::scoped_lock lock{mutex_};
  if (running_) return {};
  const auto self = static_cast<cm::Owner>(surroundings_.directory.first_block());
  return PortRegistry::join(surroundings_, self).map([&](auto ports) {
    running_ = std::make_unique<Running>(surroundings_, std::move(ports), self);
  });
}

void ConnectionService::prepare_for_exit() {
  end_connections();
  management_port_.prepare_for_exit();
}

void ConnectionService::end_connections() {
  constexpr Duration kPatience = 200ms;
  const NoCancel guard;
  const auto lock = lock_for_exit(mutex_, kPatience);
  if (!lock || !running_) return;
  running_->manager.end_connections(now());
  settle(now());
  while (const std::optional<cm::Packet> delayed = tap_.take_due(kNever)) route(*delayed, now());
  for (const Instant deadline = now() + kPatience; exchange_.has_backlog() && now() < deadline;) {
    std::this_thread::sleep_for(kShortestBacklogRest);
    exchange_.send_backlog();
  }
}

void ConnectionService::for_each_id(const std::function<void(const cm::Id&)>& action) {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  for (const cm::Id* id : running_->manager.ids()) action(*id);
}

void ConnectionService::report_removal() {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  for (cm::Id* id : running_->manager.ids()) id->lose_device(now());
  settle(now());
}

// ---- What the progress thread brings ----

void ConnectionService::take_envelope(const Directory::Message& message) {
  if (message.body.size() != sizeof(CmEnvelope)) return;
  const auto letter = load_unaligned<CmEnvelope>(message.body.data());
  serve([&](cm::Agent& agent, Instant time) {
    exchange_.note_sender(letter.sender, message.sender);
    if (letter.kind == CmEnvelope::Kind::kEmptyHost) {
      agent.handle_empty_host(letter.destination, letter.since, time);
    } else if (const auto decoded = wire::decode_mad(letter.mad)) {
      const cm::Packet packet{letter.source, letter.destination, *decoded};
      letter.kind == CmEnvelope::Kind::kAnswer
          ? send_to_network(packet)
          : deliver(packet, letter.ingress, letter.sender, time);
    }
  });
}

void ConnectionService::take_hang_up(const Peer& peer) {
  const std::scoped_lock lock{mutex_};
  if (!running_) return;
  const Instant time = now();
  for (const cm::Owner gone : exchange_.hang_up(peer)) {
    running_->manager.agent().handle_death(gone, time);
  }
  settle(time);
}

/// A host sends few ICMP errors, so the others may never get one of their own.
void ConnectionService::take_bounce(const cm::Packet& packet) {
  serve([&](cm::Agent& agent, Instant time) {
    if (const auto since = agent.handle_bounce(packet, time)) {
      broadcast({.kind = CmEnvelope::Kind::kEmptyHost,
                 .sender = running_->self,
                 .since = *since,
                 .destination = packet.destination});
    }
  });
}

void ConnectionService::take_alarm() {
  run([&](cm::Manager& manager, Instant time) {
    alarm_time_ = kNever;
    const bool is_stuck = exchange_.has_backlog() && !exchange_.send_backlog();
    backlog_rest_ = is_stuck
                        ? std::min(2 * backlog_rest_ + kShortestBacklogRest, kLongestBacklogRest)
                        : Duration{};
    release_early_requests(time);
    manager.handle_timeout(time);
  });
}

// ---- Routing ----

void ConnectionService::settle(Instant time) {
  cm::Manager& manager = running_->manager;
  manager.settle(time);
  for (;;) {
    if (const std::optional<cm::Packet> due = tap_.take_due(time)) {
      route(*due, time);
    } else if (const std::optional<cm::Packet> made = manager.agent().poll_packet()) {
      tap_.is_needed() ? tap_.send(*made, time) : route(*made, time);
    } else {
      break;
    }
  }

  // The alarm is never put back: ringing in vain costs less than waking its thread to change it.
  Instant deadline = std::min(manager.deadline(), tap_.deadline());
  if (exchange_.has_backlog()) {
    deadline = std::min(deadline, time + kShortestBacklogRest + backlog_rest_);
  }
  if (!early_requests_.empty()) deadline = std::min(deadline, time + 1ms);
  if (deadline < alarm_time_) alarm_.set(alarm_time_ = deadline);
}

void ConnectionService::route(const cm::Packet& packet, Instant time) {
  if (!running_->environment.is_local(packet.destination)) return send_to_network(packet);
  send_within_host(packet, Ingress{}, time);
  running_->manager.settle(time);
}

/// `reader` is the process that took the packet from the network, if it came from there.
void ConnectionService::deliver(const cm::Packet& packet, const Ingress& ingress, cm::Owner reader,
                                Instant time) {
  if (!surroundings_.port.admits(ingress, packet.source)) return turn_away(packet, ingress, reader);
  if (!tap_.is_needed() || tap_.admit(packet, time))
    running_->manager.agent().handle_packet(packet, time);
}

/// The peer hears what it would if this process did not exist. The reader sends that, since this
/// process may be one that stays off the network.
void ConnectionService::turn_away(const cm::Packet& packet, const Ingress& ingress,
                                  cm::Owner reader) {
  surroundings_.network.count_refusal(ingress, packet.source);
  const std::optional<cm::Packet> answer = cm::answer_of_nobody(packet);
  if (!answer) return;
  if (reader == running_->self) return send_to_network(*answer);
  exchange_.send(reader, {.kind = CmEnvelope::Kind::kAnswer,
                          .sender = running_->self,
                          .source = answer->source,
                          .destination = answer->destination,
                          .mad = wire::encode_mad(answer->message)});
}

void ConnectionService::send_to_network(const cm::Packet& packet) {
  if (surroundings_.settings.link == LinkMode::kLocal) return;
  Network& network = surroundings_.network;
  if (const auto opened = network.open(); !opened) {
    return surroundings_.log.notice(network.explain(opened.error()));
  }
  management_port_.send(packet);
}

/// Our own agent answers for a process that does not exist.
void ConnectionService::send_within_host(const cm::Packet& packet, const Ingress& ingress,
                                         Instant time) {
  const wire::CmBody& body = packet.message.body;
  const cm::Owner self = running_->self;
  const auto letter = [&] {
    return CmEnvelope{.sender = self,
                      .ingress = ingress,
                      .source = packet.source,
                      .destination = packet.destination,
                      .mad = wire::encode_mad(packet.message)};
  };

  cm::Owner addressee = self;
  if (const auto service = cm::service_of(body)) {
    if (hold_if_early(packet, ingress, *service, time)) return;
    addressee = addressee_of_request(packet, *service);
  } else if (cm::is_anonymous_cancellation(body)) {
    broadcast(letter());
  } else if (const cm::CommId id = wire::remote_id_of(body); id != cm::CommId::kNone) {
    addressee = cm::owner_of(id);
  }
  if (addressee == self || !exchange_.send(addressee, letter())) {
    deliver(packet, ingress, self, time);
  }
}

/// Some servers, such as qperf, announce the port that they were given and only then listen. On
/// hardware they win that race, since connecting takes milliseconds. So a request waits a little.
bool ConnectionService::hold_if_early(const cm::Packet& packet, const Ingress& ingress,
                                      const wire::CmService& service, Instant time) {
  constexpr std::size_t kMostHeld = 64;
  constexpr Duration kLongestWait = 500ms;
  if (is_releasing_ || early_requests_.size() == kMostHeld ||
      !running_->environment.ports().is_ephemeral(service)) {
    return false;
  }
  early_requests_.push_back({packet, ingress, service, time + kLongestWait});
  return true;
}

void ConnectionService::release_early_requests(Instant time) {
  is_releasing_ = true;
  std::erase_if(early_requests_, [&](const EarlyRequest& early) {
    if (time < early.deadline && running_->environment.ports().is_ephemeral(early.service)) {
      return false;
    }
    send_within_host(early.packet, early.ingress, time);
    return true;
  });
  is_releasing_ = false;
}

cm::Owner ConnectionService::addressee_of_request(const cm::Packet& packet,
                                                  const wire::CmService& service) {
  constexpr std::size_t kRoutesKept = 128;
  const PortClaims& ports = running_->environment.ports();
  const RequestKey key{packet.source, wire::local_id_of(packet.message.body)};
  if (const auto listener = ports.find_listener(service, packet.destination)) {
    if (request_routes_.insert_or_assign(key, *listener).second) request_order_.push_back(key);
    if (request_order_.size() > kRoutesKept) {
      request_routes_.erase(request_order_.front());
      request_order_.pop_front();
    }
    return *listener;
  }
  if (running_->manager.listens_on(service)) return running_->self;
  // A server may stop listening before it answers. The request's repeats are still its own.
  if (const auto known = request_routes_.find(key); known != request_routes_.end()) {
    return known->second;
  }
  // A listener on another address refuses with another reason than no listener does.
  return ports.find_listener(service).value_or(running_->self);
}

void ConnectionService::broadcast(const CmEnvelope& letter) {
  for (const cm::Owner other : running_->environment.ports().others())
    exchange_.send(other, letter);
}

}  // namespace softhca::runtime
