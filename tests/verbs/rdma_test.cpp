#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

struct Writing : testing::TestWithParam<ibv_qp_type> {
  /// Waits for earlier writes to land. A UC completion says only that they have left.
  void settle() const {
    b.receive({}, 99);
    a.run(Send{}.id(99));
    b.receive_cq.expect(99);
  }

  Pair pair = connected_pair({.type = GetParam()});
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

INSTANTIATE_TEST_SUITE_P(, Writing, testing::Values(IBV_QPT_RC, IBV_QPT_UC), transport_name);

TEST_P(Writing, ChangesExactlyTheTargetAndTakesNoReceive) {
  fill(a.buffer.bytes(), 1);
  EXPECT_EQ(a.run(Write{a.buffer.sge(0, 2501), b.buffer.remote(7)}).opcode, IBV_WC_RDMA_WRITE);
  settle();
  EXPECT_TRUE(all_zero(b.buffer.bytes(0, 7)));
  EXPECT_TRUE(same(b.buffer.bytes(7, 2501), pattern(2501, 1)));
  EXPECT_TRUE(all_zero(b.buffer.bytes().subspan(2508)));
}

TEST_P(Writing, MayCoverTheWholeRegion) {
  fill(a.buffer.bytes(), 1);
  a.run(Write{a.buffer.sge(), b.buffer.remote()});
  settle();
  EXPECT_TRUE(same(b.buffer.bytes(), a.buffer.bytes()));
}

TEST_P(Writing, WithImmediateTakesAReceiveAndLeavesItsBufferAlone) {
  const Region unused{b.device, 16};
  for (const std::size_t size : {0, 9, 5000}) {
    fill(a.buffer.bytes(), size);
    b.receive(unused.sge(), size);
    const ibv_wc sent = a.run(Write{a.buffer.sge(0, size), b.buffer.remote()}.immediate(0xabcd));
    EXPECT_EQ(sent.opcode, IBV_WC_RDMA_WRITE);
    const ibv_wc received = b.receive_cq.expect(size);
    EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(received.wc_flags, unsigned{IBV_WC_WITH_IMM});
    EXPECT_EQ(ntohl(received.imm_data), 0xabcdU);
    EXPECT_EQ(received.byte_len, size);
    EXPECT_TRUE(same(b.buffer.bytes(0, size), pattern(size, size)));
  }
  EXPECT_TRUE(all_zero(unused.bytes()));
}

TEST_P(Writing, OfNothingIgnoresTheKeyAndAddress) {
  b.receive({}, 1);
  a.run(Write{{}, Remote{}});
  a.run(Write{{}, Remote{.address = 1, .key = 0xbad}}.immediate(5));
  EXPECT_EQ(b.receive_cq.expect(1).byte_len, 0U);
}

TEST_P(Writing, GathersInListOrder) {
  fill(a.buffer.bytes(), 1);
  a.run(Write{{a.buffer.sge(5000, 1025), a.buffer.sge(1, 3), a.buffer.sge(100, 2000)},
              b.buffer.remote()});
  settle();
  EXPECT_TRUE(same(b.buffer.bytes(0, 1025), a.buffer.bytes(5000, 1025)));
  EXPECT_TRUE(same(b.buffer.bytes(1025, 3), a.buffer.bytes(1, 3)));
  EXPECT_TRUE(same(b.buffer.bytes(1028, 2000), a.buffer.bytes(100, 2000)));
}

TEST_P(Writing, InlineReusesOneSourceForManyTargets) {
  for (std::uint64_t i = 0; i < 32; ++i) {
    a.buffer.word() = i + 1;
    a.post(Write{a.buffer.sge(0, 8), b.buffer.remote(8 * i)}.inlined().unsignaled());
  }
  settle();
  for (std::uint64_t i = 0; i < 32; ++i) EXPECT_EQ(b.buffer.word(8 * i), i + 1);
}

TEST_P(Writing, ALaterSmallWriteLandsAfterAnEarlierLargeOne) {
  fill(a.buffer.bytes(), 1);
  a.post(Write{a.buffer.sge(0, 60000), b.buffer.remote()}.unsignaled());
  a.post(Write{a.buffer.sge(60000, 8), b.buffer.remote(59992)}.inlined().unsignaled());
  settle();
  EXPECT_EQ(b.buffer.word(59992), a.buffer.word(60000));
}

TEST(Reading, FetchesExactlyTheSourceAndReportsItsLength) {
  const auto [a, b] = connected_pair();
  fill(b.buffer.bytes(), 1);
  const ibv_wc done = a.run(Read{a.buffer.sge(3, 2501), b.buffer.remote(11)});
  EXPECT_EQ(done.opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(done.byte_len, 2501U);
  EXPECT_TRUE(all_zero(a.buffer.bytes(0, 3)));
  EXPECT_TRUE(same(a.buffer.bytes(3, 2501), b.buffer.bytes(11, 2501)));
  EXPECT_TRUE(all_zero(a.buffer.bytes().subspan(2504)));
  EXPECT_FALSE(b.receive_cq.poll());
}

TEST(Reading, ScattersInListOrder) {
  const auto [a, b] = connected_pair();
  fill(b.buffer.bytes(), 1);
  a.run(Read{{a.buffer.sge(5000, 1025), a.buffer.sge(1, 3), a.buffer.sge(100, 2000)},
             b.buffer.remote()});
  EXPECT_TRUE(same(a.buffer.bytes(5000, 1025), b.buffer.bytes(0, 1025)));
  EXPECT_TRUE(same(a.buffer.bytes(1, 3), b.buffer.bytes(1025, 3)));
  EXPECT_TRUE(same(a.buffer.bytes(100, 2000), b.buffer.bytes(1028, 2000)));
}

TEST(Reading, OfNothingIgnoresTheKeyAndAddress) {
  const auto [a, b] = connected_pair();
  EXPECT_EQ(a.run(Read{{}, Remote{.address = 1, .key = 0xbad}}).byte_len, 0U);
}

TEST(Reading, SeesAnEarlierWriteOfTheSameQueue) {
  const auto [a, b] = connected_pair();
  fill(a.buffer.bytes(0, 30000), 1);
  a.post(Write{a.buffer.sge(0, 30000), b.buffer.remote()}.unsignaled());
  a.run(Read{a.buffer.sge(30000, 30000), b.buffer.remote()});
  EXPECT_TRUE(same(a.buffer.bytes(30000, 30000), pattern(30000, 1)));
}

TEST(Reading, UnsignaledDataIsInPlaceWhenALaterRequestCompletes) {
  const auto [a, b] = connected_pair({.buffer_size = kMiB});
  fill(b.buffer.bytes(), 1);
  a.post(Read{a.buffer.sge(), b.buffer.remote()}.unsignaled());
  a.run(Write{{}, b.buffer.remote()}.id(1));
  EXPECT_TRUE(same(a.buffer.bytes(), b.buffer.bytes()));
}

TEST(Reading, RequestsBeyondTheDepthWaitTheirTurn) {
  constexpr std::size_t kSize = 5000;
  constexpr std::uint64_t kCount = 60;
  for (const std::uint8_t depth : {1, 2, 3, 16}) {
    const auto [a, b] =
        connected_pair({.buffer_size = kCount * kSize, .reads_out = depth, .reads_in = depth});
    fill(b.buffer.bytes(), depth);
    for (std::uint64_t i = 0; i < kCount; ++i) {
      const ibv_sge into = a.buffer.sge(i * kSize, i % 4 == 3 ? 8 : kSize);
      const Remote from = b.buffer.remote(i * kSize);
      a.post(i % 4 == 3 ? FetchAdd{into, from, 0}.id(i) : Read{into, from}.id(i));
    }
    for (std::uint64_t i = 0; i < kCount; ++i) {
      const std::size_t size = a.send_cq.expect(i).byte_len;
      EXPECT_EQ(size, i % 4 == 3 ? 8 : kSize);
      EXPECT_TRUE(same(a.buffer.bytes(i * kSize, size), b.buffer.bytes(i * kSize, size)));
    }
  }
}

TEST(Fence, ARequestSendsWhatAnEarlierReadFetched) {
  constexpr std::size_t kSize = 256 * kKiB;
  const auto [a, b] = connected_pair({.buffer_size = 2 * kSize});
  fill(b.buffer.bytes(0, kSize), 1);
  a.post(Read{a.buffer.sge(0, kSize), b.buffer.remote()}.unsignaled());
  a.run(Write{a.buffer.sge(0, kSize), b.buffer.remote(kSize)}.fenced());
  EXPECT_TRUE(same(b.buffer.bytes(kSize, kSize), pattern(kSize, 1)));
}

TEST(Fence, AWriteDoesNotOvertakeAnEarlierRead) {
  const auto [a, b] = connected_pair({.buffer_size = kMiB});
  const Region zeros{a.device, 8};
  fill(b.buffer.bytes(), 1);
  a.post(Read{a.buffer.sge(), b.buffer.remote()}.unsignaled());
  a.run(Write{zeros.sge(), b.buffer.remote(kMiB - 8)}.fenced());
  EXPECT_TRUE(same(a.buffer.bytes(), pattern(kMiB, 1)));
  EXPECT_EQ(b.buffer.word(kMiB - 8), 0U);
}

TEST(Fence, ARequestSendsWhatAnEarlierAtomicFetched) {
  const auto [a, b] = connected_pair();
  b.buffer.word() = 41;
  a.post(FetchAdd{a.buffer.sge(0, 8), b.buffer.remote(), 1}.unsignaled());
  a.run(Write{a.buffer.sge(0, 8), b.buffer.remote(8)}.fenced());
  EXPECT_EQ(b.buffer.word(8), 41U);
}

TEST(Loopback, AQueuePairWritesReadsAndAddsInItsOwnMemory) {
  Endpoint self{{.buffer_size = 3 * kMiB}};
  self.connect(self.address());
  fill(self.buffer.bytes(0, kMiB), 1);
  self.post(Write{self.buffer.sge(0, kMiB), self.buffer.remote(kMiB)}.unsignaled());
  self.run(Read{self.buffer.sge(2 * kMiB, kMiB), self.buffer.remote(kMiB)});
  EXPECT_TRUE(same(self.buffer.bytes(2 * kMiB, kMiB), pattern(kMiB, 1)));

  self.buffer.word() = 5;
  self.run(FetchAdd{self.buffer.sge(8, 8), self.buffer.remote(), 2});
  EXPECT_EQ(self.buffer.word(0), 7U);
  EXPECT_EQ(self.buffer.word(8), 5U);
}

TEST(Loopback, TheLinkLocalGidReachesThisHost) {
  Endpoint a;
  Endpoint b;
  for (auto [self, other] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
    self->connect(other->address(), IBV_QPS_INIT);
    ibv_qp_attr values = self->attributes(IBV_QPS_RTR);
    values.ah_attr.grh.dgid = other->device.gid(0);
    values.ah_attr.grh.sgid_index = 0;
    must(self->try_modify(values, IBV_QP_STATE | required_attributes(IBV_QPT_RC, IBV_QPS_RTR)));
    self->move_to(IBV_QPS_RTS);
  }
  expect_delivery(a, b);
}

}  // namespace
}  // namespace softhca::test
