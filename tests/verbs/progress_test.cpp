// A target calls no verb, and the device must serve it all the same.

#include <atomic>
#include <cstring>
#include <thread>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// Spins on memory alone: no verb, and no system call unless the wait grows long.
void spin_until(std::uint8_t& byte, std::uint8_t value) {
  const auto has_value = [&] { return std::atomic_ref{byte}.load() == value; };
  for (int i = 0; i < 20'000; ++i) {
    if (has_value()) return;
  }
  if (!eventually(has_value)) fail("the byte never became " + std::to_string(value));
}

TEST(Progress, ATargetBlockedInReadServesEveryOperation) {
  const Peer peer{passive_target};
  Endpoint a;
  a.connect(peer);
  fill(a.buffer.bytes(0, 30000), 1);
  a.run(Write{a.buffer.sge(0, 30000), a.peer.buffer});
  a.run(Read{a.buffer.sge(30000, 30000), a.peer.buffer});
  EXPECT_TRUE(same(a.buffer.bytes(30000, 30000), pattern(30000, 1)));
  a.run(FetchAdd{a.buffer.sge(8, 8), a.peer.buffer, 1});
  EXPECT_EQ(a.buffer.word(8), a.buffer.word(0));
}

TEST(Progress, ATargetThatStopsPollingIsStillServed) {
  const Peer peer{[](const Mailbox& parent) {
    Endpoint b;
    b.connect(parent);
    for (int round = 0; round < 10; ++round) {
      b.receive({});
      b.receive_cq.next();
      parent.meet();
    }
  }};
  Endpoint a;
  a.connect(peer);
  for (int round = 0; round < 10; ++round) {
    a.run(Send{});
    std::this_thread::sleep_for(round * 300us);
    a.run(Read{a.buffer.sge(), a.peer.buffer});
    peer.meet();
  }
}

TEST(Progress, ARequesterThatOnlyPostsStillSendsEverything) {
  static constexpr Options kLarge{.buffer_size = 8 * kMiB, .mtu = IBV_MTU_4096};
  const Peer peer{[](const Mailbox& parent) {
    Endpoint a{kLarge};
    a.connect(parent);
    fill(a.buffer.bytes(), 1);
    a.post(Send{a.buffer.sge()}.unsignaled());
    parent.wait_for_hangup();
  }};
  Endpoint b{kLarge};
  b.connect(peer);
  b.receive(b.buffer.sge());
  b.receive_cq.next();
  EXPECT_TRUE(same(b.buffer.bytes(), pattern(b.buffer.size(), 1)));
}

TEST(Progress, PollingOneQueueStarvesNoOther) {
  const Peer peer{[](const Mailbox& parent) {
    Endpoint b;
    const Cq unrelated{b.device, 1};
    b.connect(parent);
    EXPECT_TRUE(eventually([&] {
      for (int i = 0; i < 100; ++i) EXPECT_FALSE(unrelated.poll());
      return std::atomic_ref{b.buffer.word()}.load() == 100;
    }));
    parent.wait_for_hangup();
  }};
  Endpoint a;
  a.connect(peer);
  for (int i = 0; i < 100; ++i) a.run(FetchAdd{a.buffer.sge(0, 8), a.peer.buffer, 1});
}

TEST(Progress, WhenTheLastByteOfAWriteShowsTheRestIsThere) {
  static constexpr std::size_t kHalf = 512 * kKiB;
  static constexpr auto kRally = [](const Mailbox& other, bool serves) {
    Endpoint self{{.buffer_size = 2 * kHalf, .depth = 256, .mtu = IBV_MTU_4096}};
    self.connect(other);
    std::uint8_t round = 0;
    for (const std::size_t size : {2, 63, 64, 200, 4096, 4097, 70'000, 500'001}) {
      const Bytes inbox = self.buffer.bytes(0, size);
      const auto write = [&] {
        std::memset(&self.buffer.bytes()[kHalf], round, size);
        self.post(Write{self.buffer.sge(kHalf, size), self.peer.buffer}.unsignaled());
      };
      for (int repeat = 0; repeat < 12; ++repeat) {
        const std::vector<std::uint8_t> expected(size, ++round);
        if (serves) write();
        spin_until(inbox.back(), round);
        // The bytes nearest the end are the likeliest to be late, so they are read first.
        const std::size_t tail = std::min<std::size_t>(size, 256);
        ASSERT_TRUE(same(inbox.last(tail), ConstBytes{expected}.last(tail)));
        ASSERT_TRUE(same(inbox, expected));
        if (!serves) write();
      }
    }
    other.meet();
  };
  kRally(Peer{[](const Mailbox& parent) { kRally(parent, false); }}, true);
}

}  // namespace
}  // namespace softhca::test
