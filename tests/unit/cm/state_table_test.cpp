// The state table of the connection manager, row by row, and every cell that it leaves empty.
#include <algorithm>

#include <gtest/gtest.h>

#include "scripted_peer.hpp"

namespace softhca::cm {
namespace {

using enum State;
using Kind = Indication::Kind;
using wire::RejectReason;
using wire::Subject;

struct Input {
  const char* name;
  void (*apply)(ScriptedPeer&);
};

#define INPUT(name, statement)                \
  constexpr Input name {                      \
    #name, [](ScriptedPeer& p) { statement; } \
  }
INPUT(kReq, p.arrive(p.req()));
INPUT(kMraOfReq, p.arrive(p.mra(Subject::kRequest)));
INPUT(kMraOfRep, p.arrive(p.mra(Subject::kReply)));
INPUT(kRep, p.arrive(p.rep()));
INPUT(kRtu, p.arrive(wire::Rtu{p.kPeerId, p.id}));
INPUT(kRej, p.arrive(p.rej(RejectReason::kConsumer)));
INPUT(kStaleRej, p.arrive(p.rej(RejectReason::kStaleConnection)));
INPUT(kDreq, p.arrive(p.dreq()));
INPUT(kDrep, p.arrive(wire::Drep{p.kPeerId, p.id}));
INPUT(kSidrRep, p.arrive(wire::SidrRep{p.id}));
INPUT(kHandOver, p.delay());
INPUT(kAccept, p.accept());
INPUT(kQpReady, p.confirm());
INPUT(kNotify, p.call([&](Connection& c) { c.establish(p.now); }));
INPUT(kReject, p.call([&](Connection& c) { c.reject(RejectReason::kConsumer, {}, p.now); }));
INPUT(kDisconnect, p.disconnect());
INPUT(kSidrAnswer, p.call([&](Connection& c) { c.answer_resolution({}, p.now); }));
#undef INPUT

struct Row {
  std::vector<State> states;
  const Input* input;
  const char* sends;
  /// Empty: the state stays.
  std::optional<State> next;
  std::optional<Kind> indication;
};

const std::vector<Row> kStateTable{
    {{kReqSent}, &kMraOfReq, "", kMraReqReceived},
    {{kRepSent}, &kMraOfRep, "", kMraRepReceived},
    {{kReqSent, kMraReqReceived}, &kRep, "", kRepReceived, Kind::kReply},
    {{kReqReceived}, &kHandOver, "", kMraReqSent},
    {{kRepReceived}, &kHandOver, "", kMraRepSent},
    {{kMraReqSent}, &kReq, "MRA"},
    {{kMraRepSent}, &kRep, "MRA"},
    {{kReqReceived, kMraReqSent}, &kAccept, "REP", kRepSent},
    {{kRepReceived, kMraRepSent}, &kQpReady, "RTU", kEstablished},
    {{kReqReceived, kMraReqSent, kRepReceived, kMraRepSent, kReqSent, kMraReqReceived},
     &kReject,
     "REJ",
     kIdle},
    {{kRepSent, kMraRepReceived}, &kReject, "REJ", kTimeWait},
    {{kRepSent, kMraRepReceived}, &kRtu, "", kEstablished, Kind::kEstablished},
    {{kRepSent, kMraRepReceived}, &kNotify, "", kEstablished, Kind::kEstablished},
    {{kReqSent, kMraReqReceived, kReqReceived, kMraReqSent, kRepSent, kMraRepReceived},
     &kRej,
     "",
     kIdle,
     Kind::kRejected},
    {{kReqSent, kMraReqReceived, kReqReceived, kMraReqSent, kRepSent, kMraRepReceived},
     &kStaleRej,
     "",
     kTimeWait,
     Kind::kRejected},
    {{kRepReceived, kMraRepSent, kEstablished, kDreqSent}, &kRej, "", kTimeWait, Kind::kRejected},
    {{kRepReceived, kMraRepSent, kEstablished, kDreqSent},
     &kStaleRej,
     "",
     kTimeWait,
     Kind::kRejected},
    {{kEstablished}, &kRep, "RTU"},
    {{kEstablished}, &kDisconnect, "DREQ", kDreqSent},
    {{kEstablished, kRepSent, kMraRepReceived, kDreqSent},
     &kDreq,
     "",
     kDreqReceived,
     Kind::kDisconnected},
    {{kDreqReceived}, &kDisconnect, "DREP", kTimeWait},
    {{kDreqSent}, &kDrep, "", kTimeWait, Kind::kDisconnected},
    {{kDreqReceived}, &kDrep, "", kTimeWait},
    {{kTimeWait}, &kDreq, "DREP"},
    // These know no peer, so for them a DREQ names no connection.
    {{kIdle, kReqSent, kSidrReqSent}, &kDreq, "DREP"},
    {{kSidrReqSent}, &kSidrRep, "", kIdle, Kind::kResolved},
    {{kSidrReqReceived}, &kSidrAnswer, "SIDR_REP", kIdle},
};

constexpr std::array kAllStates{kIdle,           kReqSent,     kReqReceived,    kMraReqSent,
                                kMraReqReceived, kRepSent,     kRepReceived,    kMraRepSent,
                                kMraRepReceived, kEstablished, kDreqSent,       kDreqReceived,
                                kTimeWait,       kSidrReqSent, kSidrReqReceived};

void check_cell(State state, const Row& row) {
  SCOPED_TRACE(std::string{name_of(state)} + " and " + row.input->name);
  ScriptedPeer peer;
  peer.reach(state);
  ASSERT_EQ(peer.state(), state);
  row.input->apply(peer);
  EXPECT_EQ(peer.sent_names(), row.sends);
  EXPECT_EQ(peer.state(), row.next.value_or(state));
  ASSERT_EQ(peer.indications.size(), row.indication ? 1U : 0U);
  if (row.indication) {
    EXPECT_EQ(peer.indications[0].kind, *row.indication);
  }
}

TEST(StateTable, EveryRowHolds) {
  for (const Row& row : kStateTable) {
    for (const State state : row.states) check_cell(state, row);
  }
}

TEST(StateTable, WhatIsNotListedChangesNothing) {
  for (const Input* input :
       {&kMraOfReq, &kMraOfRep, &kRep, &kRtu, &kRej, &kStaleRej, &kDreq, &kDrep, &kSidrRep,
        &kHandOver, &kAccept, &kQpReady, &kNotify, &kReject, &kDisconnect, &kSidrAnswer}) {
    for (const State state : kAllStates) {
      const bool listed = std::ranges::any_of(kStateTable, [&](const Row& row) {
        return row.input == input && std::ranges::count(row.states, state) != 0;
      });
      if (!listed) check_cell(state, {{}, input, ""});
    }
  }
}

TEST(StateTable, OnlyMraReqSentAnswersARepeatedRequest) {
  for (const State state : {kReqReceived, kRepSent, kMraRepReceived}) {
    check_cell(state, {{}, &kReq, ""});
  }
}

TEST(StateTable, ConnectingSendsTheRequest) {
  ScriptedPeer peer;
  peer.connect();
  EXPECT_EQ(peer.state(), kReqSent);
  EXPECT_EQ(peer.last_sent<wire::Req>().local_id, peer.id);
  EXPECT_EQ(peer.last_sent<wire::Req>().ack_timeout, 17);
  EXPECT_EQ(owner_of(peer.id), Owner{5});
}

TEST(StateTable, ANewRequestMakesAConnection) {
  ScriptedPeer peer;
  peer.arrive(peer.req());
  ASSERT_EQ(peer.indications.size(), 1U);
  EXPECT_EQ(peer.state(), kReqReceived);
  EXPECT_EQ(peer.sent_names(), "");
}

TEST(StateTable, ADisconnectRequestForNoConnectionIsAnsweredWithTheIdsSwapped) {
  ScriptedPeer peer;
  peer.arrive(wire::Dreq{CommId{1}, CommId{2}});
  EXPECT_EQ(peer.last_sent<wire::Drep>().local_id, CommId{2});
  EXPECT_EQ(peer.last_sent<wire::Drep>().remote_id, CommId{1});
}

TEST(StateTable, RetriesRunOutAtTheTimesOfLinux) {
  const struct {
    State state;
    Duration interval;
    State next;
    Kind indication;
  } rows[] = {
      {kReqSent, 4608ms, kIdle, Kind::kUnanswered},
      {kMraReqReceived, 66048ms, kIdle, Kind::kUnanswered},
      {kRepSent, 4096ms, kIdle, Kind::kUnanswered},
      {kMraRepReceived, 66048ms, kIdle, Kind::kUnanswered},
      {kDreqSent, 4608ms, kTimeWait, Kind::kDisconnected},
      {kSidrReqSent, 4096ms, kIdle, Kind::kUnanswered},
  };
  for (const auto& row : rows) {
    SCOPED_TRACE(name_of(row.state));
    ScriptedPeer peer;
    peer.reach(row.state);
    peer.advance(16 * row.interval - 1ms);
    EXPECT_EQ(peer.state(), row.state);
    peer.advance(1ms);
    EXPECT_EQ(peer.state(), row.next);
    ASSERT_EQ(peer.sent.size(), 15U);
    EXPECT_EQ(encode_mad(peer.sent.front().message), encode_mad(peer.sent.back().message));
    ASSERT_EQ(peer.indications.size(), 1U);
    EXPECT_EQ(peer.indications[0].kind, row.indication);
    EXPECT_EQ(peer.indications[0].evidence, Evidence::kSilence);
  }
}

TEST(StateTable, TimeWaitLastsOneAckTimeout) {
  ScriptedPeer peer;
  peer.reach(kTimeWait);
  peer.advance(511ms);
  EXPECT_EQ(peer.state(), kTimeWait);
  peer.advance(1ms);
  EXPECT_EQ(peer.state(), kIdle);
  EXPECT_EQ(peer.indications.at(0).kind, Kind::kTimeWaitEnded);
}

TEST(StateTable, DestroyingTellsThePeerOnce) {
  const struct {
    std::vector<State> states;
    const char* sends;
    RejectReason reason;
    Subject subject;
  } rows[] = {
      {{kIdle, kTimeWait, kSidrReqSent, kDreqSent}, ""},
      {{kReqSent, kMraReqReceived}, "REJ", RejectReason::kTimeout, Subject::kOther},
      {{kReqReceived, kMraReqSent}, "REJ", RejectReason::kConsumer, Subject::kRequest},
      {{kRepReceived, kMraRepSent}, "REJ", RejectReason::kConsumer, Subject::kReply},
      {{kRepSent, kMraRepReceived}, "REJ", RejectReason::kConsumer, Subject::kOther},
      {{kEstablished}, "DREQ"},
      {{kDreqReceived}, "DREP"},
      {{kSidrReqReceived}, "SIDR_REP"},
  };
  for (const auto& row : rows) {
    for (const State state : row.states) {
      SCOPED_TRACE(name_of(state));
      ScriptedPeer peer;
      peer.reach(state);
      peer.agent.destroy(peer.id, peer.now);
      peer.drain();
      ASSERT_EQ(peer.sent_names(), row.sends);
      EXPECT_EQ(peer.agent.deadline(), kNever);
      if (peer.sent_names() != "REJ") continue;
      EXPECT_EQ(peer.last_sent<wire::Rej>().reason, row.reason);
      EXPECT_EQ(peer.last_sent<wire::Rej>().subject, row.subject);
    }
  }
}

}  // namespace
}  // namespace softhca::cm
