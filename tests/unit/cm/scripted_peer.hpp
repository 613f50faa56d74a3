// One agent in simulated time, facing a peer whose every message the test writes.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "core/cm/agent.hpp"

namespace softhca::cm {

inline void PrintTo(State state, std::ostream* out) { *out << name_of(state); }

class ScriptedPeer {
 public:
  static constexpr CommId kPeerId{0x7700 << kOwnerBits | 9};
  static constexpr Qpn kOurQp{0x11};
  static constexpr Qpn kPeerQp{0x22};
  static constexpr std::uint64_t kPeerGuid = 0xbbbb;
  inline static const Gid kUs = Gid::from_ipv4(0xc0000201);
  inline static const Gid kPeer = Gid::from_ipv4(0xc0000202);

  /// Without `probing`, the agent expects to be told of deaths, and sends no probes.
  explicit ScriptedPeer(bool probing = false, double timeout_scale = 1)
      : agent{{.owner = Owner{5},
               .timeout_scale = timeout_scale,
               .reports_deaths_at = [probing](const Gid&) { return !probing; }}} {}

  static wire::Req req(CommId from = kPeerId, Qpn qpn = kPeerQp) {
    return {.local_id = from,
            .guid = kPeerGuid,
            .qpn = qpn,
            .remote_response_timeout = 20,
            .local_response_timeout = 20,
            .max_cm_retries = 15,
            .mtu = 3,
            .local_gid = kPeer,
            .remote_gid = kUs,
            .ack_timeout = 17};
  }
  wire::Rep rep() const { return {kPeerId, id, kPeerGuid, kPeerQp, {}, {}, 0, 0, 15}; }
  wire::Mra mra(wire::Subject subject) const { return {kPeerId, id, subject, 24}; }
  wire::Rej rej(wire::RejectReason reason) const {
    return {kPeerId, id, wire::Subject::kRequest, reason};
  }
  wire::Dreq dreq() const { return {kPeerId, id, kOurQp}; }

  void arrive(const wire::CmBody& body) {
    agent.handle_packet({kPeer, kUs, {.body = body}}, now);
    drain();
  }

  template <typename Action>
  void call(Action action) {
    agent.act(id, now, action);
    drain();
  }

  void connect(Qpn qpn = kOurQp) {
    id = agent.create(kUs, kPeer);
    call([&](Connection& c) { c.connect(req({}, qpn), kDefaultPacketLifetime, now); });
  }
  void resolve() {
    id = agent.create(kUs, kPeer);
    call([&](Connection& c) { c.resolve({}, now); });
  }
  void delay() {
    call([&](Connection& c) { c.delay_answer(now); });
  }
  void accept() {
    call([&](Connection& c) { c.accept({.qpn = kOurQp}, now); });
  }
  void confirm() {
    call([&](Connection& c) { c.confirm(now); });
  }
  void disconnect() {
    call([&](Connection& c) { c.disconnect(now); });
  }

  void advance(Duration duration) {
    const Instant end = now + duration;
    while (agent.deadline() <= end) {
      agent.handle_timeout(now = agent.deadline());
      drain();
    }
    now = end;
  }

  /// Takes a new connection to `state` by the shortest way, and forgets what that produced.
  void reach(State state) {
    using enum State;
    switch (state) {
      case kIdle: id = agent.create(kUs, kPeer); break;
      case kListen: break;
      case kReqSent: connect(); break;
      case kReqReceived: arrive(req()); break;
      case kMraReqSent: reach(kReqReceived), delay(); break;
      case kMraReqReceived: reach(kReqSent), arrive(mra(wire::Subject::kRequest)); break;
      case kRepSent: reach(kReqReceived), accept(); break;
      case kRepReceived: reach(kReqSent), arrive(rep()); break;
      case kMraRepSent: reach(kRepReceived), delay(); break;
      case kMraRepReceived: reach(kRepSent), arrive(mra(wire::Subject::kReply)); break;
      case kEstablished: reach(kRepReceived), confirm(); break;
      case kDreqSent: reach(kEstablished), disconnect(); break;
      case kDreqReceived: reach(kEstablished), arrive(dreq()); break;
      case kTimeWait: reach(kDreqReceived), disconnect(); break;
      case kSidrReqSent: resolve(); break;
      case kSidrReqReceived: arrive(wire::SidrReq{.local_id = kPeerId}); break;
    }
    sent.clear();
    indications.clear();
  }

  void drain() {
    while (const auto packet = agent.poll_packet()) sent.push_back(*packet);
    while (const auto indication = agent.poll_indication()) {
      if (indication->kind == Indication::Kind::kRequest) id = indication->id;
      indications.push_back(*indication);
    }
  }

  State state() const { return agent.find(id)->state(); }

  /// The names of the messages sent, with a space between them.
  std::string sent_names() const {
    std::string names;
    for (const Packet& packet : sent) {
      names.append(names.empty() ? "" : " ").append(wire::name_of(packet.message.body));
    }
    return names;
  }
  template <typename Body>
  Body last_sent() const {
    return std::get<Body>(sent.at(sent.size() - 1).message.body);
  }

  Agent agent;
  Instant now{1h};
  /// The newest connection.
  CommId id{};
  std::vector<Packet> sent;
  std::vector<Indication> indications;
};

}  // namespace softhca::cm
