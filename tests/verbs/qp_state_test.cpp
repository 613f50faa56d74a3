#include <algorithm>
#include <array>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// A legal change of state, with the attributes that it may carry beyond those that it requires.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int optional_ud = 0;
  int optional_uc = 0;
  int optional_rc = 0;
};

constexpr int kAccess = IBV_QP_ACCESS_FLAGS;
constexpr int kPkey = IBV_QP_PKEY_INDEX;
constexpr int kCurrent = IBV_QP_CUR_STATE;
constexpr int kNotify = IBV_QP_EN_SQD_ASYNC_NOTIFY;
constexpr int kMigration = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr int kRunningUd = kCurrent | IBV_QP_QKEY;
constexpr int kRunningUc = kCurrent | kAccess | kMigration;
constexpr int kRunningRc = kRunningUc | IBV_QP_MIN_RNR_TIMER;
constexpr int kDrainedUc = IBV_QP_AV | kAccess | kPkey | kMigration;
constexpr int kDrainedRc = kDrainedUc | IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                           IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC |
                           IBV_QP_MIN_RNR_TIMER;

constexpr auto kTransitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT},
    {IBV_QPS_INIT, IBV_QPS_INIT, kPkey | IBV_QP_PORT | IBV_QP_QKEY, kPkey | IBV_QP_PORT | kAccess,
     kPkey | IBV_QP_PORT | kAccess},
    {IBV_QPS_INIT, IBV_QPS_RTR, kPkey | IBV_QP_QKEY, IBV_QP_ALT_PATH | kAccess | kPkey,
     IBV_QP_ALT_PATH | kAccess | kPkey},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRunningUd, kRunningUc, kRunningRc},
    {IBV_QPS_RTS, IBV_QPS_RTS, kRunningUd, kRunningUc, kRunningRc},
    {IBV_QPS_RTS, IBV_QPS_SQD, kNotify, kNotify, kNotify},
    {IBV_QPS_SQD, IBV_QPS_RTS, kRunningUd, kRunningUc, kRunningRc},
    {IBV_QPS_SQD, IBV_QPS_SQD, kPkey | IBV_QP_QKEY, kDrainedUc, kDrainedRc},
    {IBV_QPS_SQE, IBV_QPS_RTS, kRunningUd, kCurrent | kAccess},
});

constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                             IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

std::optional<Transition> find_transition(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
    return Transition{from, to};
  }
  for (const Transition& transition : kTransitions) {
    if (transition.from == from && transition.to == to) return transition;
  }
  return std::nullopt;
}

/// A queue pair that is its own peer, and can be put in any state.
struct QpState : testing::TestWithParam<ibv_qp_type> {
  void enter(ibv_qp_state state) {
    self.move_to(IBV_QPS_RESET);
    self.connect(self.address(), state);
    if (state == IBV_QPS_SQE) {
      self.run(Send{self.buffer.sge(self.buffer.size(), 1)}, IBV_WC_LOC_PROT_ERR);
    } else if (state > IBV_QPS_RTS) {
      self.move_to(state);
    }
    if (self.state() != state) fail("the queue pair is not in state " + std::to_string(state));
  }

  /// Tries a transition, and checks that the state changes only if it succeeds.
  int attempt(ibv_qp_state from, ibv_qp_state to, int mask) {
    enter(from);
    ibv_qp_attr values = self.attributes(to);
    values.cur_qp_state = from;
    const int error = self.try_modify(values, mask);
    EXPECT_EQ(self.state(), error == 0 ? to : from);
    return error;
  }

  void for_each_pair_of_states(const std::function<void(ibv_qp_state, ibv_qp_state)>& check) {
    for (const ibv_qp_state from : kStates) {
      if (from == IBV_QPS_SQE && GetParam() == IBV_QPT_RC) continue;
      for (const ibv_qp_state to : kStates) {
        SCOPED_TRACE(testing::Message{} << "from state " << from << " to " << to);
        check(from, to);
      }
    }
  }

  void for_each_attribute(const std::function<void(const Transition&, int)>& check) {
    for_each_pair_of_states([&](ibv_qp_state from, ibv_qp_state to) {
      const auto transition = find_transition(from, to);
      for (int bit = IBV_QP_CUR_STATE; transition && bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        SCOPED_TRACE(testing::Message{} << "attribute 0x" << std::hex << bit);
        check(*transition, bit);
      }
    });
  }

  static int required(ibv_qp_state from, ibv_qp_state to) {
    return IBV_QP_STATE | (to == from + 1 ? required_attributes(GetParam(), to) : 0);
  }

  static int optional(const Transition& transition) {
    if (GetParam() == IBV_QPT_UD) return transition.optional_ud;
    return GetParam() == IBV_QPT_UC ? transition.optional_uc : transition.optional_rc;
  }

  Endpoint self{{.type = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(, QpState, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         transport_name);

TEST_P(QpState, OnlyTheListedTransitionsAreLegal) {
  for_each_pair_of_states([&](ibv_qp_state from, ibv_qp_state to) {
    const int expected = find_transition(from, to) ? 0 : EINVAL;
    EXPECT_EQ(attempt(from, to, required(from, to)), expected);
  });
}

TEST_P(QpState, EachRequiredAttributeIsRequired) {
  for_each_attribute([&](const Transition& step, int bit) {
    const int mask = required(step.from, step.to);
    if ((mask & bit) == 0) return;
    EXPECT_EQ(attempt(step.from, step.to, mask & ~bit), EINVAL);
  });
}

TEST_P(QpState, EachOptionalAttributeIsAccepted) {
  const bool migrates = (self.device.limits().device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) != 0;
  for_each_attribute([&](const Transition& step, int bit) {
    if ((optional(step) & bit) == 0 || ((bit & kMigration) != 0 && !migrates)) return;
    EXPECT_EQ(attempt(step.from, step.to, required(step.from, step.to) | bit), 0);
  });
}

TEST_P(QpState, EveryOtherAttributeIsForbidden) {
  for_each_attribute([&](const Transition& step, int bit) {
    const int mask = required(step.from, step.to);
    if (((mask | optional(step)) & bit) != 0) return;
    EXPECT_EQ(attempt(step.from, step.to, mask | bit), EINVAL);
  });
}

TEST_P(QpState, WithoutStateInTheMaskTheStateStays) {
  const int attribute = GetParam() == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTS, IBV_QPS_SQD}) {
    enter(state);
    EXPECT_EQ(self.try_modify(self.attributes(IBV_QPS_ERR), attribute), 0);
    EXPECT_EQ(self.state(), state);
  }
  enter(IBV_QPS_RTR);
  EXPECT_EQ(self.try_modify(self.attributes(IBV_QPS_RTR), attribute), EINVAL);
}

TEST_P(QpState, AWrongCurrentStateIsRefused) {
  enter(IBV_QPS_RTS);
  EXPECT_EQ(self.try_modify({.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_INIT},
                            IBV_QP_STATE | IBV_QP_CUR_STATE),
            EINVAL);
}

TEST_P(QpState, TheStructureFollowsTheState) {
  self.peer = self.address();
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
    self.move_to(state);
    EXPECT_EQ(self.qp->state, state);
  }
}

TEST_P(QpState, ReceivesAreRefusedOnlyInReset) {
  for (const ibv_qp_state state : kStates) {
    if (state == IBV_QPS_SQE && GetParam() == IBV_QPT_RC) continue;
    enter(state);
    EXPECT_EQ(self.try_receive(self.buffer.sge()), state == IBV_QPS_RESET ? EINVAL : 0) << state;
  }
}

TEST_P(QpState, SendsAreRefusedBeforeRts) {
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
    enter(state);
    EXPECT_EQ(self.try_post(Send{}), EINVAL) << state;
  }
  self.move_to(IBV_QPS_RTS);
  EXPECT_TRUE(self.send_cq.stays_empty());
}

TEST_P(QpState, ErrorFlushesWhatIsQueuedAndWhatComesLaterInOrder) {
  enter(IBV_QPS_SQD);
  for (std::uint64_t id = 0; id < 8; ++id) {
    if (id == 4) self.move_to(IBV_QPS_ERR);
    self.receive(self.buffer.sge(), id);
    self.post(id % 2 == 0 ? Send{}.id(id) : Send{}.id(id).unsignaled());
  }
  for (std::uint64_t id = 0; id < 8; ++id) {
    EXPECT_EQ(self.send_cq.expect(id, IBV_WC_WR_FLUSH_ERR).qp_num, self.qp->qp_num);
    EXPECT_EQ(self.receive_cq.expect(id, IBV_WC_WR_FLUSH_ERR).qp_num, self.qp->qp_num);
  }
  EXPECT_TRUE(self.device.raises_no_event());
}

TEST_P(QpState, ResetEmptiesTheQueuesWithoutCompletions) {
  enter(IBV_QPS_SQD);
  for (std::uint32_t i = 0; i < self.granted.max_send_wr; ++i) self.post(Send{});
  for (std::uint32_t i = 0; i < self.granted.max_recv_wr; ++i) self.receive({});
  enter(IBV_QPS_RTS);
  EXPECT_TRUE(self.send_cq.stays_empty());
  expect_delivery(self, self);
}

TEST_P(QpState, AFailedQueuePairServesANewPeerAfterReset) {
  auto [a, b] = connected_pair({.type = GetParam()});
  expect_delivery(a, b);
  a.move_to(IBV_QPS_ERR);
  a.move_to(IBV_QPS_RESET);
  a.options.psn = 17;
  connect(a, self);
  expect_delivery(a, self);
  expect_delivery(self, a);
}

TEST_P(QpState, ReceivesPostedInInitAreUsedInRtr) {
  Endpoint sender{{.type = GetParam()}};
  sender.connect(self.address());
  self.connect(sender.address(), IBV_QPS_INIT);
  self.receive(self.buffer.sge(), 1);
  self.move_to(IBV_QPS_RTR);
  sender.run(Send{sender.buffer.sge(0, 8)});
  self.receive_cq.expect(1);
}

TEST(Rtr, TheFirstPacketAloneRaisesCommunicationEstablished) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    Endpoint a{{.type = type}};
    Endpoint b{{.type = type}};
    a.connect(b.address());
    b.connect(a.address(), IBV_QPS_RTR);
    expect_delivery(a, b);
    b.device.expect_event(IBV_EVENT_COMM_EST, b.qp.get());
    expect_delivery(a, b);
    EXPECT_TRUE(b.device.raises_no_event());
  }
}

}  // namespace
}  // namespace softhca::test
