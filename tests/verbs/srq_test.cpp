#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// Two connections whose receiving ends share a receive queue and a completion queue.
struct SharedReceives : testing::TestWithParam<ibv_qp_type> {
  static constexpr std::size_t kSlot = 256 * kKiB;

  SharedReceives() {
    connect(a1, b1);
    connect(a2, b2);
  }

  void stock(std::uint64_t count) const {
    for (std::uint64_t id = 0; id < count; ++id) srq.receive(slots.sge(id * kSlot, kSlot), id);
  }

  void set_limit(std::uint32_t limit) const {
    ibv_srq_attr values{.srq_limit = limit};
    must(ibv_modify_srq(srq.get(), &values, IBV_SRQ_LIMIT));
  }

  Device device;
  Region slots{device, 8 * kSlot};
  Srq srq{device, 8};
  Cq cq{device, 16};
  Endpoint a1{{.type = GetParam(), .buffer_size = kSlot}};
  Endpoint a2{{.type = GetParam(), .buffer_size = kSlot}};
  Endpoint b1{device, {.type = GetParam(), .receive_cq = cq.get(), .srq = srq.get()}};
  Endpoint b2{device, b1.options};
};

INSTANTIATE_TEST_SUITE_P(, SharedReceives, testing::Values(IBV_QPT_RC, IBV_QPT_UD), transport_name);

TEST_P(SharedReceives, GoInOrderToWhicheverQueuePairNeedsOne) {
  stock(6);
  for (std::uint64_t id = 0; id < 6; ++id) {
    const Endpoint& from = id % 3 == 0 ? a1 : a2;
    fill(from.buffer.bytes(0, 2000), id);
    from.run(Send{from.buffer.sge(0, 2000)});
    EXPECT_EQ(cq.expect(id).qp_num, from.peer.qp_number);
    EXPECT_TRUE(same(slots.bytes(id * kSlot + b1.header_size(), 2000), pattern(2000, id)));
  }
}

TEST_P(SharedReceives, TheQueuePairHasNoReceiveQueueOfItsOwn) {
  EXPECT_EQ(b1.qp->srq, srq.get());
  EXPECT_EQ(b1.try_receive(b1.buffer.sge()), EINVAL);
}

TEST_P(SharedReceives, TheLimitFiresOnceWhenFewerRemainAndThenDisarms) {
  stock(6);
  set_limit(4);
  EXPECT_EQ(srq.query().srq_limit, 4U);
  const auto consume = [&] {
    a1.run(Send{});
    cq.next();
  };
  consume();
  consume();
  EXPECT_TRUE(device.raises_no_event());
  consume();
  device.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq.get());
  EXPECT_EQ(srq.query().srq_limit, 0U);
  consume();
  EXPECT_TRUE(device.raises_no_event());

  set_limit(2);
  consume();
  device.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq.get());
}

TEST_P(SharedReceives, AQueuePairInErrorRaisesLastWqeAndLeavesThemToOthers) {
  stock(2);
  b1.move_to(IBV_QPS_ERR);
  device.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, b1.qp.get());
  EXPECT_TRUE(cq.stays_empty());
  a2.run(Send{});
  cq.expect(0);
}

TEST_P(SharedReceives, OutliveAQueuePairThatIsDestroyedOrReset) {
  stock(2);
  b1.move_to(IBV_QPS_RESET);
  b1.qp.reset();
  a2.run(Send{});
  cq.expect(0);
  EXPECT_TRUE(device.raises_no_event());
}

struct SharedReliableReceives : SharedReceives {};

INSTANTIATE_TEST_SUITE_P(, SharedReliableReceives, testing::Values(IBV_QPT_RC), transport_name);

TEST_P(SharedReliableReceives, LongMessagesThatInterleaveKeepTheirOwnBuffers) {
  stock(8);
  fill(a1.buffer.bytes(), b1.qp->qp_num);
  fill(a2.buffer.bytes(), b2.qp->qp_num);
  for (int i = 0; i < 4; ++i) {
    a1.post(Send{a1.buffer.sge()});
    a2.post(Send{a2.buffer.sge()});
  }
  for (int i = 0; i < 8; ++i) {
    const ibv_wc received = cq.next();
    EXPECT_TRUE(same(slots.bytes(received.wr_id * kSlot, kSlot), pattern(kSlot, received.qp_num)));
  }
}

TEST_P(SharedReliableReceives, AnEmptyQueueMakesSendersWait) {
  a1.post(Send{});
  a2.post(Write{{}, Remote{}}.immediate(1));
  EXPECT_TRUE(a1.send_cq.stays_empty());
  stock(2);
  a1.send_cq.next();
  a2.send_cq.next();
  const ibv_wc first = cq.expect(0);
  EXPECT_NE(cq.expect(1).qp_num, first.qp_num);
}

TEST_P(SharedReliableReceives, AFailedReceiveFailsOnlyItsOwnQueuePair) {
  srq.receive(slots.sge(0, 4), 100);
  stock(1);
  a1.run(Send{a1.buffer.sge(0, 5)}, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(cq.expect(100, IBV_WC_LOC_LEN_ERR).qp_num, b1.qp->qp_num);
  device.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, b1.qp.get());
  a2.run(Send{});
  cq.expect(0);
}

TEST(Srq, BuffersBelongToItsProtectionDomainAndNotTheQueuePairs) {
  const Device device;
  const Device other = device.with_another_pd();
  const Region region{other, kPage};
  const Srq srq{other, 2};
  Endpoint a;
  Endpoint b{device, {.srq = srq.get()}};
  connect(a, b);
  srq.receive(region.sge(), 1);
  srq.receive(b.buffer.sge(), 2);
  a.run(Send{a.buffer.sge(0, 8)});
  a.run(Send{a.buffer.sge(0, 8)}, IBV_WC_REM_OP_ERR);
  b.receive_cq.expect(1);
  b.receive_cq.expect(2, IBV_WC_LOC_PROT_ERR);
}

TEST(Srq, HoldsExactlyWhatItReports) {
  const Device device;
  const Region region{device, kPage};
  int cookie = 0;
  ibv_srq_init_attr init{.srq_context = &cookie, .attr = {.max_wr = 5, .max_sge = 2}};
  const auto created = own(ibv_create_srq(device.pd(), &init));
  EXPECT_EQ(created->srq_context, &cookie);
  EXPECT_EQ(created->pd, device.pd());

  const Srq srq{device, 5, 2};
  const ibv_srq_attr granted = srq.query();
  EXPECT_EQ(granted.max_wr, init.attr.max_wr);
  EXPECT_GE(granted.max_wr, 5U);
  EXPECT_GE(granted.max_sge, 2U);
  EXPECT_EQ(granted.srq_limit, 0U);
  for (std::uint32_t i = 0; i < granted.max_wr; ++i) srq.receive(region.sge());
  EXPECT_EQ(srq.try_receive(region.sge()), ENOMEM);
}

TEST(Srq, TooManyScatterElementsGiveEinval) {
  const Device device;
  const Srq srq{device, 4};
  std::vector<ibv_sge> sges(srq.query().max_sge + 1);
  ibv_recv_wr bad{.sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
  ibv_recv_wr good{.next = &bad};
  ibv_recv_wr* refused = nullptr;
  EXPECT_EQ(ibv_post_srq_recv(srq.get(), &good, &refused), EINVAL);
  EXPECT_EQ(refused, &bad);
}

TEST(Srq, TheAdvertisedLimitsAreExact) {
  const Device device;
  const auto error_with = [&](int depth, int sges) {
    ibv_srq_init_attr init{
        .attr = {static_cast<std::uint32_t>(depth), static_cast<std::uint32_t>(sges)}};
    return refusal(ibv_create_srq(device.pd(), &init));
  };
  const ibv_device_attr limits = device.limits();
  EXPECT_EQ(error_with(limits.max_srq_wr, 1), 0);
  EXPECT_EQ(error_with(1, limits.max_srq_sge), 0);
  EXPECT_EQ(error_with(limits.max_srq_wr + 1, 1), EINVAL);
  EXPECT_EQ(error_with(1, limits.max_srq_sge + 1), EINVAL);
}

TEST(Srq, ALimitAboveTheDepthIsInvalid) {
  const Device device;
  const Srq srq{device, 4};
  ibv_srq_attr values{.srq_limit = srq.query().max_wr + 1};
  EXPECT_EQ(ibv_modify_srq(srq.get(), &values, IBV_SRQ_LIMIT), EINVAL);
}

TEST(Srq, IsResizedOnlyIfTheDeviceSaysItCanBe) {
  const Device device;
  const Srq srq{device, 4};
  const bool advertised = (device.limits().device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0;
  ibv_srq_attr values{.max_wr = 100};
  EXPECT_EQ(ibv_modify_srq(srq.get(), &values, IBV_SRQ_MAX_WR) == 0, advertised);
  EXPECT_EQ(srq.query().max_wr >= 100, advertised);
}

}  // namespace
}  // namespace softhca::test
