// Selective repeat between softhca peers, and probes.
#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {
namespace {

constexpr std::uint32_t kWarmUpPackets = 10;

/// A first loss, which is when the two ends agree on how to deal with the next.
void suffer_first_loss(Testbed& net) {
  net.a.tap.lose(with_psn(1));
  net.a.post(IBV_WR_RDMA_WRITE, kWarmUpPackets << 10);
  ASSERT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  net.settle();
  net.a.tap.sent.clear();
  net.b.tap.sent.clear();
}

/// Writes 40 packets, loses each of `lost` once for each time that it is listed, and returns how
/// long that took.
Duration write_through_losses(Testbed& net, std::vector<std::uint32_t> lost) {
  net.a.tap.loses = [&](Frame& frame) {
    const auto found = std::ranges::find(lost, frame.psn().value() - kWarmUpPackets);
    return found != lost.end() && (lost.erase(found), true);
  };
  const Duration start = net.elapsed();
  net.a.memory.fill(0, 40 << 10, net.random);
  net.a.post(IBV_WR_RDMA_WRITE, 40 << 10);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(net.a.memory.copy(0, 40 << 10) == net.b.memory.copy(0, 40 << 10));
  EXPECT_TRUE(lost.empty());
  return net.elapsed() - start;
}

TEST(SelectiveRepeat, OnlyThePacketsThatWereLostAreSentAgainAllInOneRoundTrip) {
  Testbed net{{}};
  suffer_first_loss(net);
  EXPECT_EQ(write_through_losses(net, {3, 4, 17, 30}), 20us);
  EXPECT_EQ(net.a.tap.sent.size(), 44U);
}

TEST(SelectiveRepeat, APeerThatMakesNoOfferGetsPlainGoBackN) {
  Testbed net{{}};
  net.b.tap.loses = [](Frame& frame) { return frame.bytes[4] = 0, false; };
  suffer_first_loss(net);
  write_through_losses(net, {30});
  EXPECT_EQ(net.a.tap.sent.size(), 50U);
  for (const Frame& frame : net.a.tap.sent) EXPECT_EQ(frame.bytes[4], 0);
  for (const Frame& frame : net.b.tap.sent) EXPECT_EQ(frame.size, frame.opcode().header_size());
}

TEST(SelectiveRepeat, NoPacketIsExecutedAheadOfAGap) {
  Testbed net{{}};
  suffer_first_loss(net);
  net.a.tap.lose(with_psn(kWarmUpPackets), 100);
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 64);
  net.scheduler.run_for(10ms);
  EXPECT_EQ(net.b.memory.word(64), 0U);
  net.a.tap.lose(with_psn(0), 0);
  net.settle();
  EXPECT_EQ(statuses(net.a.sends()), successes(2));
  EXPECT_EQ(net.b.memory.word(64), 1U);
}

TEST(SelectiveRepeat, ALostTailOrALostResendCostsAProbeAndNotATimeout) {
  for (const bool is_selective : {true, false}) {
    for (const std::vector<std::uint32_t>& lost : {std::vector{38U, 39U}, {20U, 20U}}) {
      Testbed::Config config;
      config.host.congestion.selective_repair = is_selective;
      Testbed net{config};
      suffer_first_loss(net);
      EXPECT_LT(write_through_losses(net, lost), 1ms);
      EXPECT_EQ(net.a.counter(Counter::kProbes), 1U);
    }
  }
}

TEST(SelectiveRepeat, AConnectionThatHasLostNothingIsNeverProbed) {
  Testbed net{{.faults{.delay = 20ms}}};
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  EXPECT_EQ(net.a.tap.sent.size(), 1U);
}

TEST(SelectiveRepeat, ProbesSpendNoRetries) {
  Testbed net{{.endpoint{.retry_count = 2}}};
  suffer_first_loss(net);
  net.a.wire.faults().drop = 1;
  const Duration start = net.elapsed();
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  EXPECT_EQ(net.await_send(net.a).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(net.elapsed() - start, 3 * decode_timeout(14));
  EXPECT_EQ(net.a.counter(Counter::kProbes), 7U);
}

TEST(SelectiveRepeat, AtOnePercentLossAStreamKeepsMostOfItsSpeedAndResendsLittle) {
  const auto stream = [](double loss) {
    Testbed net{{.faults{.drop = loss}, .endpoint{.mtu = IBV_MTU_4096}}};
    net.a.tap.records = net.b.tap.records = false;
    constexpr int kWrites = 3000;
    for (int i = 0; i < kWrites; ++i) {
      if (i >= 32) net.await_send(net.a);
      net.a.post(IBV_WR_RDMA_WRITE, 64 << 10);
    }
    EXPECT_LE(net.a.counter(Counter::kResentPackets), 1.5 * loss * kWrites * 16);
    return net.elapsed();
  };
  EXPECT_LT(stream(0.01), 2 * stream(0));
}

TEST(SelectiveRepeat, DamagedReportsCannotCorruptData) {
  Testbed net{{.faults{.drop = 0.05}}};
  std::size_t damaged = 0;
  net.b.tap.loses = [&](Frame& frame) {
    const std::size_t header = frame.opcode().header_size();
    if (frame.size == header || !net.random.chance(0.3)) return false;
    frame.bytes[header + net.random.below(frame.size - header)] = net.random.below(64);
    return ++damaged, false;
  };
  for (int round = 0; round < 20; ++round) {
    net.a.memory.fill(0, 100'000, net.random);
    net.a.post(IBV_WR_RDMA_WRITE, 100'000);
    ASSERT_EQ(net.await_send(net.a).status, IBV_WC_SUCCESS);
    ASSERT_TRUE(net.a.memory.copy(0, 100'000) == net.b.memory.copy(0, 100'000));
  }
  EXPECT_GT(damaged, 50U);
}

}  // namespace
}  // namespace softhca::transport::testing
