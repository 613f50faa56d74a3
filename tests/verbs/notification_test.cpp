// Completion channels, and the descriptor for asynchronous events.

#include <pthread.h>

#include <thread>

#include "fixture/fixture.hpp"
#include "fixture/waiting.hpp"

namespace softhca::test {
namespace {

/// A connection whose receiving end has a completion channel.
struct Notification : testing::Test {
  Notification() { connect(a, b); }

  void deliver(const Work& work = Send{}) const {
    b.receive(b.buffer.sge());
    a.run(work);
  }

  int get_event() const {
    ibv_cq* notified = nullptr;
    void* cq_context = nullptr;
    const int result = ibv_get_cq_event(channel.get(), &notified, &cq_context);
    if (result == 0) ibv_ack_cq_events(notified, 1);
    return result;
  }

  Device device;
  CompletionChannel channel{device};
  Cq cq{device, 64, channel.get(), this};
  Endpoint a;
  Endpoint b{device, {.receive_cq = cq.get(), .channel = channel.get()}};
};

TEST_F(Notification, AnUnarmedQueueRaisesNoEvent) {
  deliver();
  EXPECT_TRUE(channel.stays_silent());
}

TEST_F(Notification, ArmingYieldsOneEventAndItsCompletionIsAlreadyThere) {
  cq.arm();
  cq.arm();
  EXPECT_TRUE(channel.stays_silent());
  deliver();
  EXPECT_EQ(channel.next(), cq.get());
  EXPECT_TRUE(cq.poll());
  deliver();
  EXPECT_TRUE(channel.stays_silent());
}

TEST_F(Notification, SolicitedOnlyIgnoresOrdinaryMessages) {
  const Work ordinary = Send{a.buffer.sge(0, 3000)};
  for (Work work : {ordinary, Write{a.buffer.sge(0, 3000), b.buffer.remote()}.immediate(1)}) {
    cq.arm(true);
    deliver(work);
    EXPECT_TRUE(channel.stays_silent());
    deliver(work.solicited());
    EXPECT_EQ(channel.next(), cq.get());
  }
}

TEST_F(Notification, SolicitedOnlyHearsDatagramsAndUnreliableConnections) {
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
    Endpoint from{{.type = type}};
    Endpoint to{device, {.type = type, .receive_cq = cq.get()}};
    connect(from, to);
    cq.arm(true);
    to.receive(to.buffer.sge());
    from.run(Send{}.solicited());
    EXPECT_EQ(channel.next(), cq.get());
  }
}

TEST_F(Notification, SolicitedOnlyHearsErrorsButNotOurOwnSends) {
  b.send_cq.arm(true);
  a.receive({});
  b.run(Send{}.solicited());
  EXPECT_TRUE(channel.stays_silent());
  b.post(Write{b.buffer.sge(0, 8), Remote{}});
  EXPECT_EQ(channel.next(), b.send_cq.get());
}

TEST_F(Notification, ArmingForAllOutranksArmingForSolicited) {
  for (const bool solicited_first : {true, false}) {
    cq.arm(solicited_first);
    cq.arm(!solicited_first);
    deliver();
    EXPECT_EQ(channel.next(), cq.get());
  }
}

TEST_F(Notification, AFlushRaisesAnEvent) {
  b.receive({});
  cq.arm();
  b.move_to(IBV_QPS_ERR);
  EXPECT_EQ(channel.next(), cq.get());
}

TEST_F(Notification, LevelTriggeredEpollFiresUntilTheLastEventIsTaken) {
  const Epoll epoll{channel->fd, EPOLLIN};
  EXPECT_FALSE(epoll.fires(0ms));
  cq.arm();
  b.send_cq.arm();
  deliver();
  ASSERT_TRUE(epoll.fires());
  b.run(Write{{}, Remote{}});
  EXPECT_TRUE(epoll.fires());
  EXPECT_EQ(channel.next(), cq.get());
  EXPECT_TRUE(epoll.fires());
  EXPECT_EQ(channel.next(), b.send_cq.get());
  EXPECT_FALSE(epoll.fires(0ms));
}

TEST_F(Notification, EdgeTriggeredEpollFiresForEachNewEventEvenWithOthersUnread) {
  const Epoll epoll{channel->fd, EPOLLIN | EPOLLET};
  for (int i = 0; i < 3; ++i) {
    cq.arm();
    deliver();
    ASSERT_TRUE(epoll.fires());
    EXPECT_FALSE(epoll.fires(0ms));
  }
  for (int i = 0; i < 3; ++i) EXPECT_EQ(channel.next(), cq.get());
  EXPECT_TRUE(channel.stays_silent());
}

TEST_F(Notification, ANonblockingChannelGivesEagain) {
  set_nonblocking(channel->fd);
  EXPECT_EQ(get_event(), -1);
  EXPECT_EQ(errno, EAGAIN);
  cq.arm();
  deliver();
  ASSERT_TRUE(readable(channel->fd));
  EXPECT_EQ(get_event(), 0);
  EXPECT_EQ(get_event(), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Notification, ASignalInterruptsTheWaitWithEintr) {
  const Interruptions interruptions{0};
  EXPECT_EQ(get_event(), -1);
  EXPECT_EQ(errno, EINTR);
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(device.context(), &event), -1);
  EXPECT_EQ(errno, EINTR);
}

TEST_F(Notification, ARestartingSignalDoesNotEndTheWait) {
  cq.arm();
  const Interruptions interruptions{SA_RESTART};
  const std::jthread sender{[&] {
    std::this_thread::sleep_for(kGlance);
    reporting_failures([&] { deliver(); });
  }};
  EXPECT_EQ(get_event(), 0);
}

TEST_F(Notification, AWaitingThreadCanBeCancelled) {
  const auto wait = [](void* test) -> void* {
    static_cast<Notification*>(test)->get_event();
    return nullptr;
  };
  pthread_t thread{};
  must(pthread_create(&thread, nullptr, wait, this));
  EXPECT_TRUE(channel.stays_silent());
  must(pthread_cancel(thread));
  void* result = nullptr;
  must(pthread_join(thread, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);

  cq.arm();
  deliver();
  EXPECT_EQ(channel.next(), cq.get());
}

TEST(EventDrivenProcesses, NeverLoseAWakeUp) {
  static constexpr auto kRally = [](const Mailbox& other, bool serves) {
    const Device device;
    const CompletionChannel channel{device};
    Endpoint self{device, {.channel = channel.get()}};
    self.connect(other);
    self.receive({});
    other.meet();
    for (int round = 0; round < 300; ++round) {
      if (serves) self.run(Send{});
      self.receive_cq.arm();
      while (!self.receive_cq.poll()) {
        channel.next();
        self.receive_cq.arm();
      }
      self.receive({});
      if (!serves) self.run(Send{});
    }
    other.meet();
  };
  kRally(Peer{[](const Mailbox& parent) { kRally(parent, false); }}, true);
}

TEST(AsynchronousEvents, ComeInOrderToTheOwningContextAndObeyNonblocking) {
  const auto [a, b] = connected_pair();
  const Epoll epoll{b.device.context()->async_fd, EPOLLIN};
  set_nonblocking(b.device.context()->async_fd);
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(b.device.context(), &event), -1);
  EXPECT_EQ(errno, EAGAIN);

  must(b.try_modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                    IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
  ASSERT_TRUE(epoll.fires());
  a.run(Write{a.buffer.sge(0, 8), Remote{}}, IBV_WC_REM_ACCESS_ERR);
  b.device.expect_event(IBV_EVENT_SQ_DRAINED, b.qp.get());
  EXPECT_TRUE(epoll.fires());
  b.device.expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp.get());
  EXPECT_FALSE(epoll.fires(0ms));
  EXPECT_TRUE(a.device.raises_no_event());
}

}  // namespace
}  // namespace softhca::test
