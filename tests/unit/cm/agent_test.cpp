#include <gtest/gtest.h>

#include "scripted_peer.hpp"

namespace softhca::cm {
namespace {

using enum State;

TEST(Agent, AMessageFromAnotherIdOrAddressIsNotThePeers) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.arrive(wire::Rej{CommId{123}, peer.id});
  peer.agent.handle_packet({Gid::from_ipv4(1), peer.kUs, {.body = peer.dreq()}}, peer.now);
  EXPECT_EQ(peer.state(), kEstablished);
}

TEST(Agent, ADisconnectRequestForAnotherQpIsIgnored) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.arrive(wire::Dreq{peer.kPeerId, peer.id, Qpn{0x99}});
  EXPECT_EQ(peer.state(), kEstablished);
  EXPECT_EQ(peer.sent_names(), "");
}

TEST(Agent, ACancelledRequestIsFoundByItsSendersGuidAndId) {
  ScriptedPeer peer;
  peer.reach(kMraReqSent);
  wire::Rej rej{peer.kPeerId, {}, wire::Subject::kOther, wire::RejectReason::kTimeout, 8};
  peer.arrive(rej);
  EXPECT_EQ(peer.state(), kMraReqSent);
  store_be64(rej.information.data(), peer.kPeerGuid);
  peer.arrive(rej);
  EXPECT_EQ(peer.state(), kIdle);
}

TEST(Agent, ARequestRepeatedAfterItsRejectionIsNew) {
  ScriptedPeer peer;
  peer.reach(kReqReceived);
  peer.call([&](Connection& c) { c.reject(wire::RejectReason::kConsumer, {}, peer.now); });
  peer.arrive(peer.req());
  EXPECT_EQ(peer.agent.size(), 2U);
}

TEST(Agent, APortThatWeAreConnectedToHasAMomentToListenAgain) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.connect(Qpn{0x12});
  const Instant start = peer.now;
  for (int refusals = 0; peer.state() == kReqSent; ++refusals) {
    ASSERT_LT(refusals, 100);
    ASSERT_EQ(peer.sent_names(), "REQ");
    peer.sent.clear();
    peer.arrive(peer.rej(wire::RejectReason::kInvalidServiceId));
    peer.advance(4ms);
  }
  EXPECT_EQ(peer.now - start, 260ms);
  EXPECT_EQ(peer.indications.size(), 1U);
}

TEST(Agent, AnyOtherPortWithNoListenerIsRejectedAtOnce) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  wire::Req req = peer.req({}, Qpn{0x12});
  req.service_id = 9;
  peer.id = peer.agent.create(peer.kUs, peer.kPeer);
  peer.call([&](Connection& c) { c.connect(req, kDefaultPacketLifetime, peer.now); });
  peer.arrive(peer.rej(wire::RejectReason::kInvalidServiceId));
  EXPECT_EQ(peer.state(), kIdle);
}

TEST(Agent, ARequestFromTheQpOfALiveConnectionIsStaleAndEndsThatConnection) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.arrive(peer.req(CommId{4242}));
  EXPECT_EQ(peer.sent_names(), "DREQ REJ");
  EXPECT_EQ(peer.last_sent<wire::Rej>().reason, wire::RejectReason::kStaleConnection);
  EXPECT_EQ(peer.last_sent<wire::Rej>().remote_id, CommId{4242});
  EXPECT_EQ(peer.agent.size(), 1U);

  peer.arrive(wire::Drep{peer.kPeerId, peer.id});
  peer.arrive(peer.req(CommId{4243}));
  EXPECT_EQ(peer.state(), kReqReceived);
}

TEST(Agent, AReplyFromTheQpOfALiveConnectionIsStaleToo) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.connect(Qpn{0x12});
  wire::Rep rep = peer.rep();
  rep.local_id = CommId{4242};
  peer.arrive(rep);
  EXPECT_EQ(peer.sent_names(), "REQ DREQ REJ");
  EXPECT_EQ(peer.last_sent<wire::Rej>().subject, wire::Subject::kReply);
  EXPECT_EQ(peer.state(), kReqSent);
}

TEST(Agent, ARequestWithOtherAddressesThanItsPacketOrNoMtuIsRejected) {
  ScriptedPeer peer;
  wire::Req req = peer.req();
  req.mtu = 6;
  peer.arrive(req);
  EXPECT_EQ(peer.last_sent<wire::Rej>().reason, wire::RejectReason::kInvalidMtu);
  req.local_gid = Gid::from_ipv4(1);
  peer.arrive(req);
  EXPECT_EQ(peer.last_sent<wire::Rej>().reason, wire::RejectReason::kInvalidGid);
  EXPECT_EQ(peer.agent.size(), 0U);
}

TEST(Agent, TheTimeoutScaleStretchesRetries) {
  ScriptedPeer peer{false, 10};
  peer.reach(kReqSent);
  EXPECT_EQ(peer.agent.deadline() - peer.now, 46080ms);
}

TEST(Agent, TheHistoryKeepsTheLastTransitionsWithTheirTimes) {
  ScriptedPeer peer;
  peer.reach(kReqSent);
  peer.advance(2500ms);
  peer.arrive(peer.rej(wire::RejectReason::kConsumer));
  EXPECT_EQ(peer.agent.find(peer.id)->history().to_string(),
            "REQ_SENT (connect) -> IDLE (REJ arrived, +2.5 s)");

  History history;
  for (int i = 0; i < 11; ++i) history.record({Instant{i * 1s}});
  EXPECT_EQ(history.transitions().size(), History::kCapacity);
  EXPECT_EQ(history.transitions().front().when, Instant{3s});
}

TEST(Liveness, SilenceNeverEndsAnIdleConnection) {
  ScriptedPeer peer{true};
  peer.reach(kEstablished);
  peer.advance(10min);
  EXPECT_EQ(peer.state(), kEstablished);
  EXPECT_EQ(peer.sent.size(), 10min / Prober::kInterval);
  EXPECT_EQ(peer.last_sent<wire::Mra>().subject, wire::Subject::kOther);
}

TEST(Liveness, OnlyAConnectionThatHasEndedAnswersAProbe) {
  ScriptedPeer peer;
  peer.reach(kEstablished);
  peer.arrive(peer.mra(wire::Subject::kOther));
  EXPECT_EQ(peer.sent_names(), "");
  peer.arrive(peer.rej(wire::RejectReason::kConsumer));
  peer.arrive(peer.mra(wire::Subject::kOther));
  EXPECT_EQ(peer.last_sent<wire::Rej>().reason, wire::RejectReason::kInvalidCommId);
}

TEST(Liveness, OneProbeStandsForAllConnectionsToAProcessAndItsAnswerEndsThemAll) {
  ScriptedPeer peer{true};
  for (std::uint32_t i = 1; i <= 100; ++i) {
    const CommId from{i << kOwnerBits | 9};
    peer.arrive(peer.req(from, Qpn{i}));
    peer.accept();
    peer.arrive(wire::Rtu{from, peer.id});
  }
  peer.reach(kListen);
  peer.advance(Prober::kInterval);
  ASSERT_EQ(peer.sent.size(), 1U);

  int round_trips = 0;
  for (; !peer.sent.empty(); ++round_trips) {
    for (const Packet& probe : std::exchange(peer.sent, {})) {
      peer.arrive(answer_of_nobody(probe).value().message.body);
    }
  }
  EXPECT_LE(round_trips, 8);
  ASSERT_EQ(peer.indications.size(), 100U);
  EXPECT_EQ(peer.indications.back().kind, Indication::Kind::kDisconnected);
  EXPECT_EQ(peer.agent.deadline(), kNever);
}

TEST(Liveness, ADeathEndsEachStateAsADestroyByThePeerWould) {
  const std::pair<State, int> reasons[] = {
      {kMraReqReceived, 28}, {kMraReqSent, 4}, {kRepSent, 28}, {kMraRepSent, 28}};
  for (const auto& [state, reason] : reasons) {
    ScriptedPeer peer;
    peer.reach(state);
    peer.agent.handle_death(Owner{8}, peer.now);
    EXPECT_EQ(peer.state(), state);
    peer.agent.handle_death(Owner{9}, peer.now);
    peer.drain();
    EXPECT_EQ(static_cast<int>(std::get<wire::Rej>(peer.indications.at(0).answer).reason), reason);
  }
}

TEST(Liveness, ADeathMakesUnansweredRequestsAskAgain) {
  ScriptedPeer peer;
  peer.reach(kReqSent);
  peer.agent.handle_death(Owner{8}, peer.now);
  peer.drain();
  EXPECT_EQ(peer.sent_names(), "REQ");
}

TEST(Liveness, ABouncedRequestIsRejectedForLackOfAListener) {
  ScriptedPeer peer{true};
  peer.connect();
  EXPECT_EQ(peer.agent.handle_bounce(peer.sent.at(0), peer.now + 1ms), peer.now);
  peer.drain();
  EXPECT_EQ(std::get<wire::Rej>(peer.indications.at(0).answer).reason,
            wire::RejectReason::kInvalidServiceId);
}

TEST(Liveness, ALateBounceOfARequestThatWasAnsweredIsIgnored) {
  ScriptedPeer peer{true};
  peer.connect();
  peer.arrive(peer.rep());
  peer.confirm();
  EXPECT_FALSE(peer.agent.handle_bounce(peer.sent.at(0), peer.now));
  EXPECT_EQ(peer.state(), kEstablished);
}

TEST(Liveness, NewsOfAnEmptyHostSparesYoungerConnections) {
  ScriptedPeer peer{true};
  peer.reach(kEstablished);
  peer.agent.handle_empty_host(peer.kPeer, peer.now - 1ms, peer.now);
  EXPECT_EQ(peer.state(), kEstablished);
  peer.agent.handle_empty_host(peer.kPeer, peer.now, peer.now);
  EXPECT_EQ(peer.state(), kDreqReceived);
}

}  // namespace
}  // namespace softhca::cm
