// The two states that stop only the send queue: drained (SQD) and error (SQE).

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

void drain_with_event(const Endpoint& endpoint) {
  must(endpoint.try_modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                           IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

using Sqd = testing::TestWithParam<ibv_qp_type>;

INSTANTIATE_TEST_SUITE_P(, Sqd, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         transport_name);

TEST_P(Sqd, HoldsNewSendsUntilRtsAndGoesOnReceiving) {
  const auto [a, b] = connected_pair({.type = GetParam()});
  a.move_to(IBV_QPS_SQD);
  for (std::uint64_t id = 0; id < 3; ++id) {
    b.receive(b.buffer.sge(), id);
    a.post(Send{}.id(id));
  }
  expect_delivery(b, a);
  EXPECT_TRUE(b.receive_cq.stays_empty());
  EXPECT_FALSE(a.send_cq.poll());

  a.move_to(IBV_QPS_RTS);
  for (std::uint64_t id = 0; id < 3; ++id) {
    a.send_cq.expect(id);
    b.receive_cq.expect(id);
  }
}

TEST_P(Sqd, RaisesItsEventOnlyWhenAsked) {
  const auto [a, b] = connected_pair({.type = GetParam()});
  drain_with_event(a);
  a.device.expect_event(IBV_EVENT_SQ_DRAINED, a.qp.get());
  EXPECT_EQ(a.query().sq_draining, 0);
  a.move_to(IBV_QPS_RTS);
  a.move_to(IBV_QPS_SQD);
  EXPECT_TRUE(a.device.raises_no_event());
}

TEST(Draining, LastsUntilTheSendThatHasStartedCompletes) {
  const auto [a, b] = connected_pair();
  a.post(Send{a.buffer.sge()}.id(1));
  ASSERT_TRUE(a.send_cq.stays_empty());
  drain_with_event(a);
  a.post(Write{a.buffer.sge(0, 8), b.buffer.remote()}.id(2));
  EXPECT_TRUE(a.device.raises_no_event());
  EXPECT_EQ(a.state(), IBV_QPS_SQD);
  EXPECT_EQ(a.query().sq_draining, 1);

  b.receive(b.buffer.sge());
  a.device.expect_event(IBV_EVENT_SQ_DRAINED, a.qp.get());
  a.send_cq.expect(1);
  EXPECT_TRUE(a.send_cq.stays_empty());
  a.move_to(IBV_QPS_RTS);
  a.send_cq.expect(2);
}

TEST(Draining, RetryCountsChangedMeanwhileTakeEffect) {
  const auto [a, b] = connected_pair();
  a.move_to(IBV_QPS_SQD);
  must(a.try_modify({.rnr_retry = 0}, IBV_QP_RNR_RETRY));
  a.move_to(IBV_QPS_RTS);
  a.run(Send{}, IBV_WC_RNR_RETRY_EXC_ERR);
}

using Sqe = testing::TestWithParam<ibv_qp_type>;

INSTANTIATE_TEST_SUITE_P(, Sqe, testing::Values(IBV_QPT_UC, IBV_QPT_UD), transport_name);

TEST_P(Sqe, FlushesSendsGoesOnReceivingAndRecovers) {
  const auto [a, b] = connected_pair({.type = GetParam()});
  a.receive(a.buffer.sge(), 1);
  a.run(Send{a.buffer.sge(a.buffer.size(), 1)}, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_SQE);
  a.run(Send{}.id(2), IBV_WC_WR_FLUSH_ERR);

  b.run(Send{});
  a.receive_cq.expect(1);
  expect_delivery(b, a);

  a.move_to(IBV_QPS_RTS);
  expect_delivery(a, b);
}

}  // namespace
}  // namespace softhca::test
