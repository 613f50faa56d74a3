// Connection manager (CM) messages into listeners and connections in every state: those of a real
// peer, lost, repeated and altered, and others that the input makes up.
#include "cm_network.hpp"
#include "core/wire/packet.hpp"
#include "support/capture.hpp"

namespace softhca::fuzz {
namespace {

using wire::PortSpace;

constexpr std::uint16_t kListeningPort = 7174;

struct IdKind {
  PortSpace space;
  ibv_qp_type type;
};
/// The second host listens for each, on a port of its own.
constexpr std::array kIdKinds{
    IdKind{PortSpace::kTcp, IBV_QPT_RC}, IdKind{PortSpace::kUdp, IBV_QPT_UD},
    IdKind{PortSpace::kIb, IBV_QPT_UC}, IdKind{PortSpace::kIb, IBV_QPT_XRC_SEND}};

enum class CmStep : std::uint8_t {
  kDial,
  kCall,
  kWait,
  kDeliver,
  kLose,
  kDeliverCopy,
  kDamage,
  kBounce,
  kMakeUp,
  kCount,
};

enum class CmCall : std::uint8_t {
  kAccept,
  kConfirm,
  kNotify,
  kReject,
  kDisconnect,
  kDestroy,
  kCount,
};

std::uint16_t port_for(const IdKind& kind) { return kListeningPort + (&kind - kIdKinds.data()); }

void listen_for_every_kind(cm::FakeHost& host) {
  for (const IdKind& kind : kIdKinds) {
    const ibv_qp_type type = kind.type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : kind.type;
    cm::Id& listener = host.create(kind.space, type);
    FUZZ_CHECK(listener.addressing().bind({.port = port_for(kind)}) && listener.listen(4));
  }
}

void dial(CmNetwork& network, Input& input) {
  const IdKind& kind = input.pick(kIdKinds);
  const cm::FakeHost& server = network.hosts[1];
  const cm::Endpoint destination{input.flag() ? server.address6 : server.address, port_for(kind)};
  cm::Id& id = network.hosts[0].create(kind.space, kind.type);
  FUZZ_CHECK(id.resolve_address({}, destination, 1s, network.now) && id.resolve_route());
  (void)id.connect({.qpn = Qpn{input.byte()}}, network.now);
}

/// What a peer has said ends up in these, and then in `ibv_modify_qp`.
void check_attributes(const cm::Id& id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    const auto attributes = id.qp_attributes(state);
    if (!attributes) continue;
    const ibv_qp_attr& values = attributes->values;
    FUZZ_CHECK(values.timeout < 32 && values.retry_cnt < 8 && values.rnr_retry < 8);
    if ((attributes->mask & IBV_QP_PATH_MTU) != 0) {
      FUZZ_CHECK(values.path_mtu >= IBV_MTU_256 && values.path_mtu <= IBV_MTU_4096);
    }
  }
}

/// Collects a host's events, and makes a call on one of its ids, counted from the newest.
void call_on_id(CmNetwork& network, Input& input) {
  cm::FakeHost& host = input.pick(network.hosts);
  while (const auto event = host.manager.collect(host.channel)) {
    FUZZ_CHECK(event->parameters.private_data.size() <= 255);
  }
  const std::size_t age = input.byte();
  const auto call = input.choose<CmCall>();
  const std::vector<cm::Id*> ids = host.manager.ids();
  if (ids.empty()) return;
  cm::Id& id = *ids[ids.size() - 1 - age % ids.size()];
  check_attributes(id);
  FUZZ_CHECK(!id.describe().empty());
  switch (call) {
    case CmCall::kAccept: (void)id.accept(1, {.qpn = Qpn{0x22}}, network.now); break;
    case CmCall::kConfirm: (void)id.confirm(network.now); break;
    case CmCall::kNotify: (void)id.notify_established(network.now); break;
    case CmCall::kReject: (void)id.reject(wire::RejectReason::kConsumer, {}, network.now); break;
    case CmCall::kDisconnect: (void)id.disconnect(network.now); break;
    default: host.manager.destroy_id(id, network.now);
  }
}

/// The message may be given the identifiers of a live connection, and a request our addresses.
void make_up_message(CmNetwork& network, Input& input) {
  const std::size_t receiver = input.byte() % network.hosts.size();
  const bool repairs = input.flag();
  const Gid& from = network.hosts[1 - receiver].address;
  const Gid& to = network.hosts[receiver].address;
  std::optional<wire::CmMessage> message = wire::decode_mad(input.block());
  if (!message) return;

  const auto newest_connection = [&](std::size_t host, wire::CommId& field) {
    for (const cm::Id* id : network.hosts[host].manager.ids()) {
      if (id->connection() != nullptr) field = id->connection()->id();
    }
  };
  const auto repair = [&](auto& body) {
    if constexpr (requires { body.remote_id; }) {
      newest_connection(receiver, body.remote_id);
      if constexpr (requires { body.local_id; }) newest_connection(1 - receiver, body.local_id);
    } else {
      body.service_id = (body.service_id & ~0xffffULL) | (kListeningPort + body.service_id % 4);
      wire::CmIpHeader{from, to, 1}.write(
          std::span{body.private_data}.template first<wire::CmIpHeader::kSize>());
    }
    if constexpr (requires { body.local_gid; }) body.local_gid = from, body.remote_gid = to;
  };
  if (repairs) std::visit(repair, message->body);
  network.deliver({from, to, wire::encode_mad(*message)});
}

void tamper(CmStep step, CmNetwork& network, Input& input) {
  const std::size_t choice = input.byte();
  if (network.in_flight.empty()) return;
  const auto packet =
      network.in_flight.begin() + static_cast<int>(choice % network.in_flight.size());
  if (step == CmStep::kLose) {
    network.in_flight.erase(packet);
  } else if (step == CmStep::kDeliverCopy) {
    network.deliver(CmNetwork::InFlight{*packet});
  } else if (step == CmStep::kDamage) {
    input.damage(packet->mad);
  } else if (const auto message = wire::decode_mad(packet->mad)) {
    for (cm::FakeHost& host : network.hosts) {
      host.manager.agent().handle_bounce({packet->source, packet->destination, *message},
                                         network.now);
    }
  }
}

void run_cm_messages(Input& input) {
  CmNetwork network;
  listen_for_every_kind(network.hosts[1]);
  while (!input.empty()) {
    switch (const auto step = input.choose<CmStep>()) {
      case CmStep::kDial: dial(network, input); break;
      case CmStep::kCall: call_on_id(network, input); break;
      case CmStep::kWait: network.wait(input); break;
      case CmStep::kDeliver: network.deliver_oldest(); break;
      case CmStep::kMakeUp: make_up_message(network, input); break;
      default: tamper(step, network, input);
    }
    network.settle();
  }
}

Seeds cm_message_seeds() {
  using enum CmStep;
  Seeds seeds;
  for (std::size_t kind = 0; kind < kIdKinds.size(); ++kind) {
    for (const CmCall answer : {CmCall::kAccept, CmCall::kReject, CmCall::kDestroy}) {
      seeds.emplace_back()
          .bytes(kDial, kind, kind % 2, 0x11, kDamage, 0, 0, 0, kDeliverCopy, 0, kDeliver)
          .bytes(kCall, 1, 0, answer, kDeliver, kDamage, 0, 0, 0, kDeliver)
          .bytes(kCall, 0, 0, CmCall::kConfirm, kDeliver, kWait, 14)
          .bytes(kCall, 0, 0, CmCall::kDisconnect, kDeliver, kDeliver, kDeliver)
          .bytes(kCall, 1, 0, CmCall::kDisconnect, kDeliver, kDeliver);
    }
  }
  for (const char* name : {"cm-reject", "cm-rping", "cm-rping-ipv6", "cm-sidr"}) {
    const std::vector<testing::CapturedPacket> capture = testing::read_capture(name);
    Seed& seed = seeds.emplace_back().bytes(kDial, name == std::string_view{"cm-sidr"}, 0, 0x11);
    for (const testing::CapturedPacket& captured : capture) {
      wire::Packet packet;
      if (!wire::parse(captured.datagram, packet) || packet.header.dest_qp != Qpn{1}) continue;
      const bool is_for_server = captured.source == capture.front().source;
      seed.bytes(kMakeUp, is_for_server, true).block(packet.payload.first(sizeof(wire::Mad)));
      seed.bytes(kCall, is_for_server, 0, is_for_server ? CmCall::kAccept : CmCall::kConfirm);
    }
  }
  return seeds;
}

}  // namespace

Target cm_messages() { return {"cm_messages", run_cm_messages, cm_message_seeds}; }

}  // namespace softhca::fuzz
