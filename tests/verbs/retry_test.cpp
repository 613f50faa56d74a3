// Receiver-not-ready (RNR) and acknowledgement timers, and peers that are late, stopped or gone.

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// Gives up on a silent peer after three short waits.
constexpr Options kImpatient{.timeout = 10, .retry_count = 2};

void expect_retries_exceeded(const Endpoint& a) {
  a.receive({}, 9);
  a.post(Write{a.buffer.sge(0, 8), a.peer.buffer}.id(1).unsignaled());
  a.post(Read{a.buffer.sge(0, 8), a.peer.buffer}.id(2));
  a.send_cq.expect(1, IBV_WC_RETRY_EXC_ERR);
  a.send_cq.expect(2, IBV_WC_WR_FLUSH_ERR);
  a.receive_cq.expect(9, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
}

/// Shortens the timeout of a connection that needed a long one while its peer was alive.
void become_impatient(const Endpoint& a) {
  a.move_to(IBV_QPS_SQD);
  must(a.try_modify({.timeout = kImpatient.timeout}, IBV_QP_TIMEOUT));
  a.move_to(IBV_QPS_RTS);
}

TEST(Rnr, EachCountBelowSevenGivesUpAfterThatManyOfTheRespondersDelays) {
  constexpr std::uint8_t kTimerCode = 18;
  constexpr auto kDelay = 5120us;
  for (std::uint8_t count = 0; count < 7; ++count) {
    const auto [a, b] =
        connected_pair({.rnr_retry = count, .rnr_timer = 1}, {.rnr_timer = kTimerCode});
    const auto start = Clock::now();
    a.post(Send{a.buffer.sge(0, 8)}.id(1));
    a.post(Send{a.buffer.sge(0, 8)}.id(2));
    a.send_cq.expect(1, IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_GE(Clock::now() - start, count * kDelay) << "count " << int{count};
    a.send_cq.expect(2, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(a.state(), IBV_QPS_ERR);
    EXPECT_EQ(b.state(), IBV_QPS_RTS);
  }
}

TEST(Rnr, ACountOfSevenWaitsForEverAndSpendsNoOtherRetry) {
  const auto [a, b] = connected_pair({.timeout = 20, .retry_count = 0, .rnr_timer = 1});
  fill(a.buffer.bytes(), 1);
  a.post(Send{a.buffer.sge(0, 5000)}.id(1));
  a.post(Write{a.buffer.sge(0, 8), b.buffer.remote(8000)}.id(2));
  EXPECT_TRUE(a.send_cq.stays_empty(50ms));
  EXPECT_EQ(b.buffer.word(8000), 0U);

  b.receive(b.buffer.sge(), 1);
  b.receive(b.buffer.sge(), 2);
  a.send_cq.expect(1);
  a.send_cq.expect(2);
  b.receive_cq.expect(1);
  EXPECT_TRUE(same(b.buffer.bytes(0, 5000), pattern(5000, 1)));
  EXPECT_TRUE(b.receive_cq.stays_empty());
}

TEST(Rnr, AReceivePostedDuringTheDelayIsInTime) {
  constexpr std::uint8_t k123Milliseconds = 27;
  const auto [a, b] = connected_pair({.rnr_retry = 6, .rnr_timer = k123Milliseconds});
  a.post(Send{});
  EXPECT_TRUE(a.send_cq.stays_empty());
  b.receive({});
  a.send_cq.next();
}

TEST(Rnr, AWriteWithImmediateNeedsAReceiveToo) {
  const auto [a, b] = connected_pair();
  fill(a.buffer.bytes(), 1);
  a.post(Write{a.buffer.sge(), b.buffer.remote()}.immediate(1));
  EXPECT_TRUE(a.send_cq.stays_empty());
  b.receive({});
  a.send_cq.next();
  EXPECT_EQ(b.receive_cq.next().byte_len, a.buffer.size());
  EXPECT_TRUE(same(b.buffer.bytes(), a.buffer.bytes()));

  const auto [c, d] = connected_pair({.rnr_retry = 0});
  c.run(Write{c.buffer.sge(0, 8), d.buffer.remote()}.immediate(1), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(Rnr, RequestsAroundARefusedSendRunExactlyOnce) {
  constexpr std::uint64_t kRounds = 20;
  const auto [a, b] = connected_pair({.rnr_timer = 1});
  for (std::uint64_t i = 0; i < kRounds; ++i) {
    a.post(FetchAdd{a.buffer.sge(8 * i, 8), b.buffer.remote(), 1}.id(i));
    a.post(Send{}.immediate(i).unsignaled());
  }
  for (std::uint64_t i = 0; i < kRounds; ++i) {
    a.send_cq.expect(i);
    EXPECT_EQ(a.buffer.word(8 * i), i);
    EXPECT_TRUE(a.send_cq.stays_empty(200us));
    b.receive({});
    EXPECT_EQ(ntohl(b.receive_cq.next().imm_data), i);
  }
  EXPECT_EQ(b.buffer.word(), kRounds);
}

TEST(Rnr, AWaitingQueuePairBlocksNoOther) {
  const Peer peer{[](const Mailbox& parent) {
    Endpoint unready{{.buffer_size = 4 * kMiB}};
    Endpoint ready{unready.device};
    unready.connect(parent);
    ready.connect(parent);
    parent.meet();
    unready.receive(unready.buffer.sge());
    EXPECT_EQ(unready.receive_cq.next().byte_len, 4 * kMiB);
    parent.wait_for_hangup();
  }};
  Endpoint waiting{{.buffer_size = 4 * kMiB}};
  Endpoint working{waiting.device, {.send_cq = waiting.send_cq.get()}};
  waiting.connect(peer);
  working.connect(peer);

  for (int i = 0; i < 8; ++i) waiting.post(Send{waiting.buffer.sge()}.id(1000 + i));
  for (std::uint64_t id = 0; id < 50; ++id) {
    working.post(Write{working.buffer.sge(), working.peer.buffer}.id(id));
    waiting.send_cq.expect(id);
  }
  peer.meet();
  waiting.send_cq.expect(1000);
}

TEST(Rnr, AWaitingRequestIsFlushedOnError) {
  const auto [a, b] = connected_pair({.rnr_timer = 0});
  a.post(Send{}.id(1));
  EXPECT_TRUE(a.send_cq.stays_empty());
  a.move_to(IBV_QPS_ERR);
  a.send_cq.expect(1, IBV_WC_WR_FLUSH_ERR);
}

TEST(AbsentPeer, AQueuePairNumberThatNobodyOwnsExceedsTheRetries) {
  Endpoint a{kImpatient};
  Address nobody = a.address();
  nobody.qp_number ^= 0x40'0000;
  a.connect(nobody);
  expect_retries_exceeded(a);
}

TEST(AbsentPeer, ADestroyedQueuePairExceedsTheRetries) {
  auto [a, b] = connected_pair();
  expect_delivery(a, b);
  b.qp.reset();
  become_impatient(a);
  expect_retries_exceeded(a);
}

TEST(AbsentPeer, AQueuePairInResetInitOrErrorIsSilent) {
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR}) {
    const auto [a, b] = connected_pair(kImpatient);
    b.move_to(state == IBV_QPS_ERR ? state : IBV_QPS_RESET);
    b.move_to(state);
    a.buffer.word() = 1;
    expect_retries_exceeded(a);
    EXPECT_EQ(b.buffer.word(), 0U);
  }
}

TEST(AbsentPeer, AQueuePairOfAnotherTransportIsSilent) {
  const auto [a, b] = connected_pair(kImpatient, {.type = IBV_QPT_UC});
  a.buffer.word() = 1;
  expect_retries_exceeded(a);
  EXPECT_EQ(b.buffer.word(), 0U);
}

TEST(AbsentPeer, APeerThatExpectsAnEarlierPsnExecutesNothing) {
  Endpoint a{kImpatient};
  Endpoint b;
  Address misinformed = a.address();
  misinformed.psn -= 100;
  a.connect(b.address());
  b.connect(misinformed);
  a.buffer.word() = 1;
  expect_retries_exceeded(a);
  EXPECT_EQ(b.buffer.word(), 0U);
}

TEST(AbsentPeer, EachCountGivesUpAfterThatManyTimeoutsAndSevenIsNoException) {
  constexpr auto kTimeout = std::chrono::nanoseconds{4096 << kImpatient.timeout};
  for (std::uint8_t count = 0; count <= 7; ++count) {
    const auto [a, b] = connected_pair({.timeout = kImpatient.timeout, .retry_count = count});
    b.move_to(IBV_QPS_RESET);
    const auto start = Clock::now();
    a.run(Send{}, IBV_WC_RETRY_EXC_ERR);
    EXPECT_GE(Clock::now() - start, (count + 1) * kTimeout) << "count " << int{count};
  }
}

TEST(AbsentPeer, ATimeoutOfZeroNeverExpires) {
  const auto [a, b] = connected_pair({.timeout = 0, .retry_count = 0});
  b.move_to(IBV_QPS_RESET);
  a.post(Send{});
  EXPECT_TRUE(a.send_cq.stays_empty(100ms));
}

TEST(AbsentPeer, TheTimerRunsWhileTheProgramSleeps) {
  const Device device;
  const CompletionChannel channel{device};
  Endpoint a{device, {.channel = channel.get(), .timeout = kImpatient.timeout}};
  a.connect(Endpoint{}.address());
  a.send_cq.arm();
  a.post(Send{});
  EXPECT_EQ(channel.next(), a.send_cq.get());
  a.send_cq.next(IBV_WC_RETRY_EXC_ERR);
}

TEST(LatePeer, OneThatReachesRtrWithinTheRetriesGetsEverythingOnce) {
  Endpoint a{{.timeout = 15}};
  Endpoint b;
  a.connect(b.address());
  b.connect(a.address(), IBV_QPS_INIT);
  b.receive(b.buffer.sge(8, 5000), 1);
  b.receive(b.buffer.sge(8, 5000), 2);
  a.post(FetchAdd{a.buffer.sge(0, 8), b.buffer.remote(), 1}.id(1));
  a.post(Send{a.buffer.sge(8, 5000)}.id(2));
  EXPECT_TRUE(a.send_cq.stays_empty());

  b.move_to(IBV_QPS_RTR);
  a.send_cq.expect(1);
  a.send_cq.expect(2);
  b.receive_cq.expect(1);
  EXPECT_TRUE(b.receive_cq.stays_empty());
  EXPECT_EQ(b.buffer.word(), 1U);
}

TEST(DeadPeer, OneKilledWhileIdleExceedsTheRetries) {
  Peer peer{passive_target};
  Endpoint a;
  a.connect(peer);
  a.run(Write{a.buffer.sge(), a.peer.buffer});
  peer.kill();
  become_impatient(a);
  expect_retries_exceeded(a);
}

TEST(DeadPeer, OneKilledWhileStoppedIsNoLongerWaitedFor) {
  Peer peer{passive_target};
  Endpoint a{{.timeout = 12, .retry_count = 2}};
  a.connect(peer);
  peer.stop();
  for (std::uint64_t id = 0; id < 60; ++id) a.post(Write{a.buffer.sge(), a.peer.buffer}.id(id));
  EXPECT_TRUE(a.send_cq.stays_empty(100ms));
  peer.kill();
  a.send_cq.expect(0, IBV_WC_RETRY_EXC_ERR);
  for (std::uint64_t id = 1; id < 60; ++id) a.send_cq.expect(id, IBV_WC_WR_FLUSH_ERR);
}

TEST(DeadPeer, OneKilledWhileRefusingASendEndsTheEndlessRnrWait) {
  Peer peer{passive_target};
  Endpoint a{{.timeout = 14}};
  a.connect(peer);
  a.post(Send{});
  EXPECT_TRUE(a.send_cq.stays_empty());
  peer.kill();
  a.send_cq.next(IBV_WC_RETRY_EXC_ERR);
}

TEST(DeadPeer, ItsSuccessorIsReachedAtOnce) {
  Endpoint a;
  for (int generation = 0; generation < 5; ++generation) {
    Peer peer{passive_target};
    a.move_to(IBV_QPS_RESET);
    a.connect(peer);
    a.run(Write{a.buffer.sge(), a.peer.buffer});
    a.post(Read{a.buffer.sge(), a.peer.buffer}.unsignaled());
    peer.kill();
  }
}

// The same packets could have been meant for a dead process that had the same QP numbers.
TEST(StoppedPeer, DropsWhatCameBeforeItOpenedTheUdpPort) {
  const char* link = std::getenv("SOFTHCA_LINK");
  if (link == nullptr || std::string_view{link} != "udp") GTEST_SKIP() << "this needs --link udp";
  for (int round = 0; round < 20; ++round) {
    const Peer peer{[](const Mailbox& parent) {
      Endpoint late{{.type = IBV_QPT_UC}};
      late.connect(parent.receive<Address>(), IBV_QPS_INIT);
      late.receive(late.buffer.sge());
      parent.send(late.address());
      parent.receive<char>();
      late.move_to(IBV_QPS_RTR);
      EXPECT_TRUE(late.receive_cq.stays_empty(2ms));
    }};
    Endpoint a{{.type = IBV_QPT_UC}};
    peer.send(a.address());
    const auto address = peer.receive<Address>();
    peer.stop();
    a.connect(address);
    a.run(Send{a.buffer.sge(0, 8)});
    peer.send('.');
    peer.resume();
  }
}

TEST(StoppedPeer, IsWaitedForWellBeyondTheRetries) {
  const Peer peer{passive_target};
  Endpoint a{{.timeout = 14, .retry_count = 4}};  // 335 ms in all.
  a.connect(peer);
  peer.stop();
  a.post(FetchAdd{a.buffer.sge(0, 8), a.peer.buffer, 1}.id(1));
  a.post(Read{a.buffer.sge(8, 8), a.peer.buffer}.id(2));
  EXPECT_TRUE(a.send_cq.stays_empty(700ms));
  peer.resume();
  a.send_cq.expect(1);
  a.send_cq.expect(2);
  EXPECT_EQ(a.buffer.word(8), 1U);
}

TEST(StoppedPeer, LosesNoLocalDatagramForWhichItHasAReceive) {
  const char* link = std::getenv("SOFTHCA_LINK");
  if (link != nullptr && std::string_view{link} == "udp") GTEST_SKIP() << "a socket does lose them";
  // Several times what a ring holds.
  static constexpr Options kMany{.type = IBV_QPT_UD, .depth = 2000};
  const Peer peer{[](const Mailbox& parent) {
    Endpoint b{kMany};
    b.connect(parent);
    for (std::uint32_t i = 0; i < kMany.depth; ++i) b.receive(b.buffer.sge());
    parent.meet();
    for (std::uint32_t i = 0; i < kMany.depth; ++i) b.receive_cq.next();
  }};
  Endpoint a{kMany};
  a.connect(peer);
  peer.meet();
  peer.stop();
  for (std::uint32_t i = 0; i < kMany.depth; ++i) a.post(Send{a.buffer.sge(0, 1024)});
  std::this_thread::sleep_for(1s);
  peer.resume();
  for (std::uint32_t i = 0; i < kMany.depth; ++i) a.send_cq.next();
}

TEST(StoppedPeer, BlocksNoTrafficToOthers) {
  const Peer stopped{passive_target};
  const Peer running{passive_target};
  Endpoint a;
  Endpoint b{a.device};
  a.connect(stopped);
  b.connect(running);
  a.run(Write{a.buffer.sge(), a.peer.buffer});
  stopped.stop();
  for (int i = 0; i < 60; ++i) a.post(Write{a.buffer.sge(), a.peer.buffer});
  for (int i = 0; i < 60; ++i) b.run(Write{b.buffer.sge(), b.peer.buffer});
  stopped.resume();
  for (int i = 0; i < 60; ++i) a.send_cq.next();
}

}  // namespace
}  // namespace softhca::test
