// A thread that has armed a CQ serves the device while it waits in epoll or poll. Those calls must
// still do just what they do on any other descriptor.

#include "fixture/waiting.hpp"

#include <poll.h>

#include <atomic>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// A call that waits for `channel`, which is also in `epoll`.
struct WaitCall {
  const char* name;
  int (*make)(int channel, int epoll, std::chrono::milliseconds limit, const sigset_t* mask);
  bool takes_mask;
};

void PrintTo(const WaitCall& call, std::ostream* out) { *out << call.name; }

timespec as_timespec(std::chrono::milliseconds time) {
  return {time / 1s, time % 1s / std::chrono::nanoseconds{1}};
}

int check_revents(int result, const pollfd& watched) {
  EXPECT_EQ(watched.revents, result == 1 ? POLLIN : 0);
  return result;
}

constexpr std::array kWaitCalls{
    WaitCall{"epoll_wait",
             [](int, int epoll, std::chrono::milliseconds limit, const sigset_t*) {
               epoll_event event{};
               return epoll_wait(epoll, &event, 1, static_cast<int>(limit.count()));
             },
             false},
    WaitCall{"epoll_pwait",
             [](int, int epoll, std::chrono::milliseconds limit, const sigset_t* mask) {
               epoll_event event{};
               return epoll_pwait(epoll, &event, 1, static_cast<int>(limit.count()), mask);
             },
             true},
    WaitCall{"poll",
             [](int channel, int, std::chrono::milliseconds limit, const sigset_t*) {
               pollfd watched{channel, POLLIN, POLLERR};
               return check_revents(poll(&watched, 1, static_cast<int>(limit.count())), watched);
             },
             false},
    WaitCall{"ppoll",
             [](int channel, int, std::chrono::milliseconds limit, const sigset_t* mask) {
               pollfd watched{channel, POLLIN, POLLERR};
               const timespec timeout = as_timespec(limit);
               return check_revents(ppoll(&watched, 1, &timeout, mask), watched);
             },
             true}};

/// One end of a connection to another process, with its receive CQ armed.
struct WaitingEnd {
  explicit WaitingEnd(const Mailbox& other) {
    self.connect(other);
    self.receive({});
    self.receive_cq.arm();
    other.meet();
  }

  /// Takes the event and the message, and makes ready for the next.
  void take_message() const {
    channel.next();
    self.receive_cq.arm();
    self.receive_cq.next();
    self.receive({});
  }

  Device device;
  CompletionChannel channel{device};
  Endpoint self{device, {.channel = channel.get()}};
  Epoll epoll{channel->fd, EPOLLIN};
};

/// What the other process is asked to do.
enum class Order : std::uint8_t { kSend, kSendWithNoReceive, kReadOnce, kReadUntilTold, kStop };

void obey(const Mailbox& parent) {
  Endpoint self;
  self.connect(parent);
  parent.meet();
  for (auto order = parent.receive<Order>(); order != Order::kStop;
       order = parent.receive<Order>()) {
    std::this_thread::sleep_for(2ms);
    if (order == Order::kSend) self.run(Send{});
    if (order == Order::kSendWithNoReceive) self.post(Send{});
    if (order == Order::kReadOnce) self.run(Read{self.buffer.sge(0, 8), self.peer.buffer});
    while (order == Order::kReadUntilTold && self.buffer.word() == 0)
      self.run(Read{self.buffer.sge(0, 8), self.peer.buffer});
    parent.send(order);
  }
}

struct Waiting : testing::TestWithParam<WaitCall> {
  ~Waiting() override { peer.send(Order::kStop); }

  int wait(std::chrono::milliseconds limit = kPatience, const sigset_t* mask = nullptr) const {
    return GetParam().make(end.channel->fd, end.epoll.descriptor(), limit, mask);
  }
  void expect_message() const {
    peer.send(Order::kSend);
    ASSERT_EQ(wait(), 1);
    end.take_message();
    peer.receive<Order>();
  }

  Peer peer{obey};
  WaitingEnd end{peer};
};

TEST_P(Waiting, EndsForEachMessageAndLeavesErrnoAlone) {
  expect_message();
  errno = ENOTTY;
  EXPECT_EQ(wait(1ms), 0);
  EXPECT_EQ(errno, ENOTTY);
  expect_message();
}

TEST_P(Waiting, LastsItsWholeTimeThroughPacketsThatRaiseNoEvent) {
  peer.send(Order::kReadUntilTold);
  const Clock::time_point start = Clock::now();
  EXPECT_EQ(wait(kGlance), 0);
  EXPECT_GE(Clock::now() - start, kGlance);
  std::atomic_ref{end.self.buffer.word()} = 1;
  peer.receive<Order>();
}

TEST_P(Waiting, ASendThatFindsNoReceiveMakesNothingReadable) {
  peer.send(Order::kSend);
  ASSERT_EQ(wait(), 1);
  end.channel.next();
  end.self.receive_cq.arm();
  peer.receive<Order>();
  peer.send(Order::kSendWithNoReceive);
  peer.receive<Order>();
  EXPECT_EQ(wait(kGlance), 0);
  end.self.receive({});
  EXPECT_EQ(wait(), 1);
}

TEST_P(Waiting, ASignalEndsItWhilePacketsFlowAndTheMaskIsAsBefore) {
  peer.send(Order::kReadUntilTold);
  {
    const Interruptions interruptions{SA_RESTART};
    EXPECT_EQ(wait(), -1);
    EXPECT_EQ(errno, EINTR);
  }
  sigset_t mask{};
  must(pthread_sigmask(SIG_BLOCK, nullptr, &mask));
  EXPECT_TRUE(sigisemptyset(&mask));
  std::atomic_ref{end.self.buffer.word()} = 1;
  peer.receive<Order>();
}

TEST_P(Waiting, ABlockedSignalEndsItOnlyIfItsOwnMaskLetsThatIn) {
  sigset_t none{};
  sigset_t only{};
  sigaddset(&only, SIGUSR1);
  must(pthread_sigmask(SIG_BLOCK, &only, nullptr));
  {
    const Interruptions interruptions{0};
    EXPECT_EQ(wait(kGlance), 0);
    if (GetParam().takes_mask) {
      EXPECT_EQ(wait(kPatience, &none), -1);
    }
  }
  must(pthread_sigmask(SIG_UNBLOCK, &only, nullptr));
}

TEST_P(Waiting, TheDeviceIsStillServedWhenTheThreadDoesNotComeBack) {
  expect_message();
  EXPECT_EQ(wait(1ms), 0);
  peer.send(Order::kReadOnce);
  EXPECT_EQ(peer.receive<Order>(), Order::kReadOnce);
}

TEST_P(Waiting, AThreadCanBeCancelledInItAndAnotherCarriesOn) {
  const auto arm_and_wait = [](void* test) -> void* {
    static_cast<Waiting*>(test)->end.self.receive_cq.arm();
    static_cast<Waiting*>(test)->wait();
    return nullptr;
  };
  pthread_t thread{};
  must(pthread_create(&thread, nullptr, arm_and_wait, this));
  EXPECT_TRUE(end.channel.stays_silent());
  must(pthread_cancel(thread));
  void* result = nullptr;
  must(pthread_join(thread, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
  expect_message();
}

INSTANTIATE_TEST_SUITE_P(In, Waiting, testing::ValuesIn(kWaitCalls),
                         testing::PrintToStringParamName());

TEST(EventDrivenProcesses, NeverLoseAWakeUpInEpollWhateverThePauses) {
  static constexpr auto kRally = [](const Mailbox& other, bool serves) {
    const WaitingEnd end{other};
    for (int round = 0; round < 300; ++round) {
      if (serves) end.self.run(Send{});
      ASSERT_TRUE(end.epoll.fires()) << round;
      end.take_message();
      // The pauses fall on both sides of the time for which the peer spins, and of a tick.
      if (round % 3 == 0) std::this_thread::sleep_for(round * 5us);
      if (!serves) end.self.run(Send{});
    }
    other.meet();
  };
  kRally(Peer{[](const Mailbox& parent) { kRally(parent, false); }}, true);
}

}  // namespace
}  // namespace softhca::test
