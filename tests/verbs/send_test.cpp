#include <algorithm>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

struct Sending : testing::TestWithParam<ibv_qp_type> {
  Bytes payload(std::size_t size) const { return b.buffer.bytes(b.header_size(), size); }

  Pair pair = connected_pair({.type = GetParam()});
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

INSTANTIATE_TEST_SUITE_P(, Sending, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         transport_name);

TEST_P(Sending, BothCompletionsDescribeTheMessage) {
  constexpr std::uint64_t kWideId = 0xfedc'ba98'7654'3210;
  fill(a.buffer.bytes(), 1);
  b.receive(b.buffer.sge(), kWideId);

  const ibv_wc sent = a.run(Send{a.buffer.sge(0, 333)}.id(~kWideId));
  EXPECT_EQ(sent.opcode, IBV_WC_SEND);

  const ibv_wc received = b.receive_cq.expect(kWideId);
  EXPECT_EQ(received.opcode, IBV_WC_RECV);
  EXPECT_EQ(received.byte_len, b.header_size() + 333);
  EXPECT_EQ(received.qp_num, b.qp->qp_num);
  EXPECT_EQ(received.wc_flags, GetParam() == IBV_QPT_UD ? unsigned{IBV_WC_GRH} : 0U);
  EXPECT_TRUE(same(payload(333), pattern(333, 1)));
  EXPECT_TRUE(all_zero(b.buffer.bytes().subspan(received.byte_len)));
}

TEST_P(Sending, ImmediateDataArrivesInTheCompletion) {
  for (const std::size_t size : {0, 5, 4096}) {
    fill(a.buffer.bytes(), size);
    b.receive(b.buffer.sge());
    EXPECT_EQ(a.run(Send{a.buffer.sge(0, size)}.immediate(0x0102'0304)).opcode, IBV_WC_SEND);
    const ibv_wc received = b.receive_cq.next();
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0U);
    EXPECT_EQ(ntohl(received.imm_data), 0x0102'0304U);
    EXPECT_EQ(received.byte_len, b.header_size() + size);
    EXPECT_TRUE(same(payload(size), pattern(size, size)));
  }
}

TEST_P(Sending, AnEmptyMessageConsumesAReceive) {
  b.receive(GetParam() == IBV_QPT_UD ? Sges{b.buffer.sge(0, kGrhSize)} : Sges{}, 1);
  a.run(Send{});
  EXPECT_EQ(b.receive_cq.expect(1).byte_len, b.header_size());
}

TEST_P(Sending, EmptyElementsAreSkippedWhateverTheirKey) {
  constexpr ibv_sge kNothing{.addr = 0, .length = 0, .lkey = 0xbad};
  fill(a.buffer.bytes(), 1);
  b.receive({kNothing, b.buffer.sge()});
  a.run(Send{{kNothing, a.buffer.sge(0, 10), kNothing, a.buffer.sge(10, 10)}});
  EXPECT_EQ(b.receive_cq.next().byte_len, b.header_size() + 20);
  EXPECT_TRUE(same(payload(20), pattern(20, 1)));
}

TEST_P(Sending, InlineDataIsCopiedAtOnceAndNeedsNoKey) {
  const std::uint32_t size = a.granted.max_inline_data;
  std::vector<std::uint8_t> unregistered = pattern(size, 1);
  const auto address = reinterpret_cast<std::uintptr_t>(unregistered.data());
  b.receive(b.buffer.sge());

  a.move_to(IBV_QPS_SQD);
  a.post(Send{{{address, 7, 0}, {address + 7, size - 7, 0}}}.inlined());
  fill(unregistered, 2);
  a.move_to(IBV_QPS_RTS);

  a.send_cq.next();
  EXPECT_EQ(b.receive_cq.next().byte_len, b.header_size() + size);
  EXPECT_TRUE(same(payload(size), pattern(size, 1)));
}

TEST_P(Sending, GatherAndScatterListsNeedNotLineUp) {
  const Region other{a.device, kPage};
  const std::vector<std::uint8_t> message = pattern(3000, 1);
  std::copy_n(&message[0], 1, &a.buffer.bytes()[9000]);
  std::copy_n(&message[1], 1500, &other.bytes()[3]);
  std::copy_n(&message[1501], 1499, &a.buffer.bytes()[100]);

  const std::size_t header = b.header_size();
  b.receive({b.buffer.sge(20000, header + 1023), b.buffer.sge(10001, 2), b.buffer.sge(0, 5000)});
  a.run(Send{{a.buffer.sge(9000, 1), other.sge(3, 1500), a.buffer.sge(100, 1499)}});

  EXPECT_EQ(b.receive_cq.next().byte_len, header + 3000);
  EXPECT_TRUE(same(b.buffer.bytes(20000 + header, 1023), {&message[0], 1023}));
  EXPECT_TRUE(same(b.buffer.bytes(10001, 2), {&message[1023], 2}));
  EXPECT_TRUE(same(b.buffer.bytes(0, 1975), {&message[1025], 1975}));
  EXPECT_TRUE(all_zero(b.buffer.bytes(1975, 10001 - 1975)));
}

TEST_P(Sending, TheLongestListsThatTheDeviceAdvertisesWork) {
  constexpr std::size_t kPiece = 50;
  const auto count = static_cast<std::uint32_t>(a.device.limits().max_sge);
  const auto [from, to] = connected_pair({.type = GetParam(), .max_sge = count});
  Sges gather;
  Sges scatter;
  for (std::size_t i = 0; i < count; ++i) {
    gather.push_back(from.buffer.sge(i * kPiece, kPiece));
    scatter.push_back(to.buffer.sge(i * (kPiece + kGrhSize), kPiece + kGrhSize));
  }
  fill(from.buffer.bytes(), 1);
  to.receive(scatter);
  from.run(Send{gather});
  to.receive_cq.next();
  EXPECT_TRUE(same(to.buffer.bytes(to.header_size(), count * kPiece), pattern(count * kPiece, 1)));
}

TEST_P(Sending, MessagesFillReceivesInOrder) {
  constexpr std::uint64_t kCount = 32;
  constexpr std::size_t kSlot = 64;
  for (std::uint64_t i = 0; i < kCount; ++i) b.receive(b.buffer.sge(i * kSlot, kSlot), i);
  for (std::uint64_t i = 0; i < kCount; ++i) {
    a.buffer.word(8 * i) = 100 + i;
    a.post(Send{a.buffer.sge(8 * i, 8)}.id(i));
  }
  for (std::uint64_t i = 0; i < kCount; ++i) {
    a.send_cq.expect(i);
    b.receive_cq.expect(i);
    EXPECT_EQ(b.buffer.word(i * kSlot + b.header_size()), 100 + i);
  }
}

TEST_P(Sending, AnUnsignaledSendCompletesOnlyAtTheReceiver) {
  b.receive(b.buffer.sge(), 1);
  b.receive(b.buffer.sge(), 2);
  a.post(Send{}.id(1).unsignaled());
  b.receive_cq.expect(1);
  a.run(Send{}.id(2));
}

TEST_P(Sending, SignalAllOverridesTheFlag) {
  const auto [from, to] = connected_pair({.type = GetParam(), .signal_all = true});
  to.receive(to.buffer.sge());
  from.run(Send{}.id(1).unsignaled());
}

TEST_P(Sending, AQueuePairCanBeItsOwnPeer) {
  Endpoint self{{.type = GetParam()}};
  self.connect(self.address());
  fill(self.buffer.bytes(0, 3000), 1);
  self.receive(self.buffer.sge(kPage, kPage));
  self.run(Send{self.buffer.sge(0, 3000)});
  self.receive_cq.next();
  EXPECT_TRUE(same(self.buffer.bytes(kPage + self.header_size(), 3000), pattern(3000, 1)));
}

TEST_P(Sending, QueuesOfOneEntryServeManyMessages) {
  const auto [from, to] = connected_pair({.type = GetParam(), .depth = 1});
  for (int round = 0; round < 100; ++round) {
    expect_delivery(from, to);
    expect_delivery(to, from);
  }
}

TEST_P(Sending, ReachesAnotherProcessAndBack) {
  const Peer peer{[](const Mailbox& parent) {
    Endpoint echo{{.type = parent.receive<ibv_qp_type>()}};
    echo.connect(parent);
    echo.receive(echo.buffer.sge());
    parent.meet();
    const std::size_t size = echo.receive_cq.next().byte_len - echo.header_size();
    echo.run(Send{echo.buffer.sge(echo.header_size(), size)});
    parent.wait_for_hangup();
  }};
  peer.send(GetParam());
  Endpoint self{{.type = GetParam()}};
  self.connect(peer);
  self.receive(self.buffer.sge(kPage, kPage));
  peer.meet();

  fill(self.buffer.bytes(0, 3000), 1);
  self.run(Send{self.buffer.sge(0, 3000)});
  EXPECT_EQ(self.receive_cq.next().byte_len, self.header_size() + 3000);
  EXPECT_TRUE(same(self.buffer.bytes(kPage + self.header_size(), 3000), pattern(3000, 1)));
}

}  // namespace
}  // namespace softhca::test
