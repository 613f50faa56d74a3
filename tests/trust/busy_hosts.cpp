// Two hosts, of which one is too busy to read its socket. test_busy.py runs each test on both.

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <thread>

#include "fixture/endpoint.hpp"

namespace softhca::test {
namespace {

/// A single timeout would end it.
constexpr Options kNoRetries{.retry_count = 0};
/// A timer may take twice its timeout.
constexpr auto kBeyondTheTimeout = 1300ms;

bool is_target() { return std::getenv("IS_TARGET") != nullptr; }

/// The hosts share a directory.
int connect_hosts() {
  const sockaddr_un address{.sun_family = AF_UNIX, .sun_path = "mailbox"};
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const Descriptor own{socket(AF_UNIX, SOCK_SEQPACKET, 0)};
  if (is_target()) {
    must(bind(own.get(), generic, sizeof address));
    must(listen(own.get(), 1));
    return accept(own.get(), nullptr, nullptr);
  }
  EXPECT_TRUE(eventually([&] { return ::connect(own.get(), generic, sizeof address) == 0; }));
  return dup(own.get());
}

/// A thread that stays in a signal handler, as under a collector, in the middle of ibv_post_send.
/// The signal comes from the second request of a list, which lies on a protected page.
class PausedThread {
 public:
  explicit PausedThread(const Endpoint& endpoint) {
    page = page_.bytes().data();
    auto* second = new (page) ibv_send_wr{Write{{}, endpoint.peer.buffer}.unsignaled().request()};
    must(mprotect(page, kPage, PROT_NONE));
    std::signal(SIGSEGV, pause);
    thread_ = std::thread{[&endpoint, second] {
      ibv_send_wr first = Write{{}, endpoint.peer.buffer}.unsignaled().request();
      first.next = second;
      ibv_send_wr* bad = nullptr;
      EXPECT_EQ(ibv_post_send(endpoint.qp.get(), &first, &bad), 0);
    }};
    EXPECT_TRUE(eventually([] { return is_paused.load(); }));
  }
  ~PausedThread() {
    is_paused = false;
    thread_.join();
  }

 private:
  static void pause(int /*signal*/) {
    for (is_paused = true; is_paused;) usleep(1000);
    mprotect(page, kPage, PROT_READ);
  }

  static inline std::atomic<bool> is_paused = false;
  static inline void* page = nullptr;
  Mapping page_{kPage};
  std::thread thread_;
};

class BusyHosts : public testing::Test {
 protected:
  Endpoint& connected(const Options& options) {
    Endpoint& made = endpoints_.emplace_back(device, options);
    made.connect(other);
    return made;
  }

  /// For the target. The pause lasts from one meeting to the next, and a third ends the test.
  void pause_for_requester(const Endpoint& endpoint) const {
    {
      const PausedThread paused{endpoint};
      other.meet();
      other.meet();
    }
    other.meet();
  }

  static Write write_from(const Endpoint& endpoint) {
    return {endpoint.buffer.sge(), endpoint.peer.buffer};
  }

  Mailbox other{connect_hosts()};
  Device device;

 private:
  std::deque<Endpoint> endpoints_;
};

TEST_F(BusyHosts, APausedTargetIsWaitedFor) {
  const Endpoint& own = connected(kNoRetries);
  if (is_target()) return pause_for_requester(own);
  other.meet();
  own.post(write_from(own));
  std::this_thread::sleep_for(kBeyondTheTimeout);
  other.meet();
  own.send_cq.next();
  other.meet();
}

TEST_F(BusyHosts, AnAcknowledgementThatLiesUnreadIsInTime) {
  const Endpoint& held = connected({});
  const Endpoint& free = connected(kNoRetries);
  if (is_target()) {
    other.meet();
    // Whoever reads this at the other end has to wait for the paused thread.
    held.post(write_from(held));
    std::this_thread::sleep_for(100ms);
    other.meet();
    held.send_cq.next();
    return other.meet();
  }
  std::optional<PausedThread> paused{held};
  other.meet();
  other.meet();
  const std::jthread resumer{[&] {
    std::this_thread::sleep_for(kBeyondTheTimeout);
    paused.reset();
  }};
  free.run(write_from(free));
  other.meet();
}

TEST_F(BusyHosts, WhatOverflowsTheTargetsSocketCostsNoRetry) {
  const Endpoint& own = connected(kNoRetries);
  const Endpoint& flood = connected({.type = IBV_QPT_UC, .buffer_size = kMiB});
  if (is_target()) return pause_for_requester(own);
  other.meet();
  own.post(Write{{}, own.peer.buffer});
  // Twice the largest buffer that a socket is given.
  for (int mebibyte = 0; mebibyte < 16; ++mebibyte) flood.run(write_from(flood));
  own.post(write_from(own));
  std::this_thread::sleep_for(kBeyondTheTimeout);
  other.meet();
  own.send_cq.next();
  own.send_cq.next();
  other.meet();
}

TEST_F(BusyHosts, QueuePairsOfSeveralBlocksAllOutlastAPause) {
  constexpr int kCount = 5000;
  const Cq shared{device, kCount};
  std::deque<Endpoint> all;
  for (int i = 0; i < kCount; ++i) {
    all.emplace_back(device, Options{.buffer_size = kPage,
                                     .depth = 2,
                                     .send_cq = shared.get(),
                                     .receive_cq = shared.get(),
                                     .retry_count = 1});
    other.send(all.back().address());
    all.back().connect(other.receive<Address>());
  }
  if (is_target()) return pause_for_requester(all.front());
  other.meet();
  for (const Endpoint& own : all) own.post(write_from(own));
  std::this_thread::sleep_for(kBeyondTheTimeout);
  other.meet();
  for (int i = 0; i < kCount; ++i) shared.next();
  other.meet();
}

TEST_F(BusyHosts, ATargetThatDiesWhilePausedTimesOut) {
  const Endpoint& own = connected(kNoRetries);
  if (is_target()) {
    const PausedThread paused{own};
    other.meet();
    other.meet();
    _exit(0);
  }
  other.meet();
  own.post(write_from(own));
  std::this_thread::sleep_for(kBeyondTheTimeout);
  other.meet();
  own.send_cq.next(IBV_WC_RETRY_EXC_ERR);
}

TEST_F(BusyHosts, TrafficOfOtherQueuePairsHidesNoSilentOne) {
  const Endpoint& silent = connected(kNoRetries);
  const Endpoint& busy = connected({.buffer_size = kMiB});
  if (is_target()) {
    silent.move_to(IBV_QPS_RESET);
    other.meet();
    return other.meet();
  }
  other.meet();
  const Read read{busy.buffer.sge(), busy.peer.buffer};
  for (int i = 0; i < 4; ++i) busy.post(read);
  silent.post(write_from(silent));
  EXPECT_TRUE(eventually([&] {
    busy.run(read);
    return silent.state() == IBV_QPS_ERR;
  }));
  silent.send_cq.next(IBV_WC_RETRY_EXC_ERR);
  other.meet();
}

}  // namespace
}  // namespace softhca::test
