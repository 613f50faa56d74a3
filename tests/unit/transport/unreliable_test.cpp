// Unreliable connections (UC) and datagrams (UD): messages may vanish, but never arrive in part.
#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {
namespace {

TEST(Uc, ALostPacketLosesOnlyItsMessageAndTheReceiveIsUsedAgain) {
  for (const std::uint32_t lost : {0, 1, 2}) {
    Testbed net{{.endpoint{.type = IBV_QPT_UC}}};
    net.a.memory.fill(0, 8000, net.random);
    net.a.tap.lose(with_psn(lost));
    net.b.post_receive(4000);
    net.b.post_receive(4000, 4000);
    net.a.post(IBV_WR_SEND, 3000);
    net.a.post(IBV_WR_SEND, 2500, 4000);
    net.settle();

    EXPECT_EQ(statuses(net.a.sends()), successes(2));
    const std::vector<ibv_wc> received = net.b.receives();
    ASSERT_EQ(statuses(received), successes(1));
    EXPECT_EQ(received[0].wr_id, 0U);
    EXPECT_EQ(net.b.memory.copy(0, received[0].byte_len), net.a.memory.copy(4000, 2500));
    EXPECT_TRUE(net.b.tap.sent.empty());
  }
}

TEST(Uc, WhateverCompletesIsAWholeMessage) {
  constexpr std::uint32_t kSize = 2500;
  Testbed net{{.faults{.drop = 0.15, .reorder = 0.15, .duplicate = 0.15},
               .endpoint{.type = IBV_QPT_UC, .first_psn = Psn{0} - 100}}};
  std::size_t arrived = 0;
  for (std::uint32_t slot = 0; slot < 32; ++slot) net.b.post_receive(kSize, slot * 4096UL);
  for (int number = 0; number < 400; ++number) {
    std::memset(net.a.memory.data(), number, kSize);
    net.a.post(IBV_WR_SEND, kSize);
    net.scheduler.run_for(20us);
    EXPECT_EQ(statuses(net.a.sends()), successes(1));
    for (const ibv_wc& completion : net.b.receives()) {
      const auto bytes = net.b.memory.copy(completion.wr_id, completion.byte_len);
      EXPECT_EQ(bytes, std::vector(kSize, bytes.at(0)));
      net.b.post_receive(kSize, completion.wr_id);
      ++arrived;
    }
  }
  EXPECT_GT(arrived, 50U);
  EXPECT_LT(arrived, 350U);
}

TEST(Ud, ADatagramArrivesBehindItsRoutingHeader) {
  Testbed net{{.endpoint{.type = IBV_QPT_UD}}};
  net.a.memory.fill(0, 1024, net.random);
  net.b.post_receive(1064);
  net.a.post(IBV_WR_SEND, 1024);
  net.settle();

  const ibv_wc completion = net.b.receives().at(0);
  EXPECT_EQ(completion.byte_len, 1064U);
  EXPECT_EQ(completion.src_qp, net.a.endpoint.qp().number().value());
  EXPECT_EQ(net.b.memory.copy(40, 1024), net.a.memory.copy(0, 1024));
  const auto path =
      wire::parse_routing_header(load_unaligned<wire::RoutingHeader>(net.b.memory.data()));
  EXPECT_EQ(path.value().source, sim::address_of(0));
}

TEST(Ud, WithNoReceiveADatagramIsDroppedAndCounted) {
  Testbed net{{.endpoint{.type = IBV_QPT_UD}}};
  net.a.post(IBV_WR_SEND, 8);
  net.settle();
  EXPECT_EQ(statuses(net.a.sends()), successes(1));
  EXPECT_EQ(net.b.counter(Counter::kOutOfBuffer), 1U);
  EXPECT_TRUE(net.b.tap.sent.empty());
}

TEST(Ud, ADatagramAboveTheMtuStopsOnlyTheSendQueue) {
  Testbed net{{.endpoint{.type = IBV_QPT_UD}}};
  net.a.post(IBV_WR_SEND, 1025);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(net.a.endpoint.qp().state(), IBV_QPS_SQE);

  net.a.post_receive(100);
  net.b.post(IBV_WR_SEND, 8);
  net.settle();
  EXPECT_EQ(statuses(net.a.receives()), successes(1));
}

TEST(Ud, AFullLinkDelaysDatagramsAndLosesNone) {
  Testbed net{{.endpoint{.type = IBV_QPT_UD}}};
  net.a.tap.is_full = [&] { return net.random.chance(0.7); };
  for (int i = 0; i < 50; ++i) net.b.post_receive(100);
  for (int i = 0; i < 50; ++i) net.a.post(IBV_WR_SEND, i);
  net.settle();
  const std::vector<ibv_wc> received = net.b.receives();
  ASSERT_EQ(received.size(), 50U);
  for (std::uint32_t i = 0; i < 50; ++i) EXPECT_EQ(received[i].byte_len, 40 + i);
}

}  // namespace
}  // namespace softhca::transport::testing
