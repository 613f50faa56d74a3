#include "runtime/cm/cm_router.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "runtime/observe/quirks.hpp"

namespace softhca::runtime {

CmRouter::CmRouter(const Ways& ways, const PortClaims& claims, cm::Manager& manager, cm::Owner self)
    : settings_{ways.settings},
      log_{ways.log},
      directory_{ways.directory},
      udp_{ways.udp},
      ports_{ways.ports},
      management_qp_{ways.management_qp},
      tap_{ways.tap},
      claims_{claims},
      manager_{manager},
      self_{self} {}

void CmRouter::send_all(Instant time) {
  manager_.settle(time);
  for (;;) {
    if (const std::optional<cm::Packet> due = tap_.take_due(time)) {
      route(*due, time);
    } else if (const std::optional<cm::Packet> made = manager_.agent().poll_packet()) {
      has_asked_ |= cm::service_of(made->message.body).has_value();
      send_from_port(*made, time);
    } else {
      break;
    }
  }
  has_asked_ = false;
}

void CmRouter::send_delayed(Instant time) {
  while (const std::optional<cm::Packet> delayed = tap_.take_due(kNever)) route(*delayed, time);
}

void CmRouter::release_held(Instant time) {
  release_early_requests(time);
  release_prompt_refusals(time);
}

Instant CmRouter::deadline(Instant time) const {
  Instant soonest = tap_.deadline();
  if (!early_requests_.empty()) soonest = std::min(soonest, time + 1ms);
  if (!prompt_refusals_.empty()) soonest = std::min(soonest, prompt_refusals_.front().first);
  return soonest;
}

void CmRouter::take_envelope(const CmEnvelope& envelope, cm::Owner sender, Instant time) {
  if (envelope.kind == CmEnvelope::Kind::kEmptyHost) {
    manager_.agent().handle_empty_host(envelope.destination, envelope.since, time);
  } else if (const auto decoded = wire::decode_mad(envelope.mad)) {
    const cm::Packet packet{envelope.source, envelope.destination, *decoded};
    if (envelope.kind == CmEnvelope::Kind::kAnswer) {
      return send_to_network(packet, {envelope.ingress.interface});
    }
    deliver(packet, envelope.ingress, sender, time);
  }
}

/// A message whose source address has left the ports has no way out.
void CmRouter::send_from_port(const cm::Packet& packet, Instant time) {
  const std::optional<PortRef> own = ports_.find(packet.source);
  if (!own) return;
  tap_.is_needed(*own) ? tap_.send(packet, *own, time) : route(packet, time);
}

void CmRouter::route(const cm::Packet& packet, Instant time) {
  if (!ports_.is_local(packet.destination)) {
    const Port& port = ports_.find_or_first(packet.source);
    return send_to_network(packet, {port.interface_index(), port.bound_interface() != 0});
  }
  take_for_host(packet, Ingress{}, time);
  manager_.settle(time);
}

/// `reader` is the process that took the packet from the network, if it came from there.
void CmRouter::deliver(const cm::Packet& packet, const Ingress& ingress, cm::Owner reader,
                       Instant time) {
  // On a network the answer takes time, and programs count on rdma_connect() returning first.
  const wire::CmBody& body = packet.message.body;
  if (has_asked_ &&
      (std::holds_alternative<wire::Rej>(body) || std::holds_alternative<wire::SidrRep>(body))) {
    prompt_refusals_.emplace_back(time + 1ms, packet);
    return;
  }
  const std::optional<PortRef> own = ports_.find(packet.destination);
  const bool is_from_this_host = ingress.interface == Ingress::kWithinHost;
  if (!own && is_from_this_host) {
    if (const auto answer = cm::answer_of_nobody(packet)) send_within_host(*answer, ingress, time);
    return;
  }
  if (!own || !own->port->admits(ingress, packet.source)) return turn_away(packet, ingress, reader);
  if (own->device->faults().is_removed()) return;
  // The answer that a fault rule gives in a remote peer's name also comes from within.
  if (is_from_this_host && ports_.is_local(packet.source) &&
      !ports_.reaches(*own, packet.destination, packet.source)) {
    own->port->count_discard(true);
    return log_.notice(fmt::format("dropped a {} from {} to {}: no subnet or router joins the two",
                                   name_of(packet.message.body), packet.source.to_string(),
                                   packet.destination.to_string()));
  }
  if (!tap_.is_needed(*own) || tap_.admit(packet, *own, time))
    manager_.agent().handle_packet(packet, time);
}

/// The peer hears what it would if this process did not exist. The reader sends that, since this
/// process may be one that stays off the network.
void CmRouter::turn_away(const cm::Packet& packet, const Ingress& ingress, cm::Owner reader) {
  if (const auto reason =
          ports_.find_or_first(packet.destination).count_refusal(ingress, packet.source))
    log_.notice(*reason);
  const std::optional<cm::Packet> answer = cm::answer_of_nobody(packet);
  if (!answer) return;
  if (reader == self_) return send_to_network(*answer, {ingress.interface});
  send_envelope(reader, {.kind = CmEnvelope::Kind::kAnswer,
                         .ingress = ingress,
                         .source = answer->source,
                         .destination = answer->destination,
                         .mad = wire::encode_mad(answer->message)});
}

void CmRouter::send_to_network(const cm::Packet& packet, ManagementQp::Exit exit) {
  if (settings_.link == LinkMode::kLocal) return;
  if (const auto opened = udp_.open(); !opened) {
    return log_.notice(udp_.explain(opened.error()));
  }
  management_qp_.send(packet, exit);
}

/// Our own agent answers for a process that does not exist.
void CmRouter::send_within_host(const cm::Packet& packet, const Ingress& ingress, Instant time) {
  const wire::CmBody& body = packet.message.body;
  const auto envelope = [&] {
    return CmEnvelope{.ingress = ingress,
                      .source = packet.source,
                      .destination = packet.destination,
                      .mad = wire::encode_mad(packet.message)};
  };

  cm::Owner addressee = self_;
  if (const auto service = cm::service_of(body)) {
    addressee = addressee_of_request(packet, *service);
  } else if (cm::is_anonymous_cancellation(body)) {
    broadcast(envelope());
  } else if (const cm::CommId id = wire::remote_id_of(body); id != cm::CommId::kNone) {
    addressee = cm::owner_of(id);
  }
  const bool has_left = addressee != self_ && send_envelope(addressee, envelope());
  if (!has_left) deliver(packet, ingress, self_, time);
}

/// Some servers, such as qperf, announce the port that they were given and only then listen. On
/// hardware they win that race, since connecting takes milliseconds. So a request waits a little.
void CmRouter::take_for_host(const cm::Packet& packet, const Ingress& ingress, Instant time) {
  constexpr std::size_t kMostHeld = 64;
  constexpr Duration kLongestWait = 500ms;
  const std::optional<wire::CmService> service = cm::service_of(packet.message.body);
  if (service && early_requests_.size() < kMostHeld && claims_.is_ephemeral(*service)) {
    trace_quirk(log_, Quirk::kEarlyRequest);
    early_requests_.push_back({packet, ingress, *service, time + kLongestWait});
  } else {
    send_within_host(packet, ingress, time);
  }
}

void CmRouter::release_early_requests(Instant time) {
  for (const EarlyRequest& early : std::exchange(early_requests_, {})) {
    if (time < early.deadline && claims_.is_ephemeral(early.service)) {
      early_requests_.push_back(early);
    } else {
      send_within_host(early.packet, early.ingress, time);
    }
  }
}

void CmRouter::release_prompt_refusals(Instant time) {
  while (!prompt_refusals_.empty() && prompt_refusals_.front().first <= time) {
    deliver(prompt_refusals_.front().second, Ingress{}, self_, time);
    prompt_refusals_.pop_front();
  }
}

cm::Owner CmRouter::addressee_of_request(const cm::Packet& packet, const wire::CmService& service) {
  constexpr std::size_t kRoutesKept = 128;
  const RequestKey key{packet.source, wire::local_id_of(packet.message.body)};
  if (const auto listener = claims_.find_listener(service, packet.destination)) {
    if (request_routes_.insert_or_assign(key, *listener).second) request_order_.push_back(key);
    if (request_order_.size() > kRoutesKept) {
      request_routes_.erase(request_order_.front());
      request_order_.pop_front();
    }
    return *listener;
  }
  if (manager_.listens_on(service)) return self_;
  // A server may stop listening before it answers. The request's repeats are still its own.
  if (const auto known = request_routes_.find(key); known != request_routes_.end()) {
    return known->second;
  }
  // A listener on another address refuses with another reason than no listener does.
  return claims_.find_listener(service).value_or(self_);
}

bool CmRouter::send_envelope(cm::Owner receiver, const CmEnvelope& envelope) {
  const auto channel = directory_.reach(static_cast<adapter::Block>(receiver));
  // A lack of descriptors or of room says nothing about the receiver, and the protocol repeats.
  if (!channel) return true;
  if (*channel) (*channel)->send(Topic::kCmEnvelope, bytes_of(envelope));
  return *channel != nullptr;
}

void CmRouter::broadcast(const CmEnvelope& envelope) {
  for (const cm::Owner other : claims_.others()) send_envelope(other, envelope);
}

}  // namespace softhca::runtime
