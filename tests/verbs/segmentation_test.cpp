#include <array>
#include <random>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

constexpr std::uint32_t kLastPsn = 0xff'ffff;

/// Moves `size` new bytes by each operation that the transport has, and checks the byte after them.
void expect_every_operation_moves(const Endpoint& a, const Endpoint& b, std::size_t size) {
  SCOPED_TRACE(testing::Message{} << size << " bytes");
  const std::size_t header = b.header_size();
  const Bytes source = a.buffer.bytes(0, size);
  const Bytes target = b.buffer.bytes(header, size);
  a.buffer.bytes()[size] = 'a';
  b.buffer.bytes()[header + size] = 'b';

  fill(source, 3 * size);
  b.receive(b.buffer.sge(0, header + size));
  a.run(Send{a.buffer.sge(0, size)});
  EXPECT_EQ(b.receive_cq.next().byte_len, header + size);
  EXPECT_TRUE(same(target, source));

  if (a.options.type != IBV_QPT_UD) {
    fill(source, 3 * size + 1);
    b.receive({});
    a.run(Write{a.buffer.sge(0, size), b.buffer.remote()}.immediate(0));
    EXPECT_EQ(b.receive_cq.next().byte_len, size);
    EXPECT_TRUE(same(target, source));
  }
  if (a.options.type == IBV_QPT_RC) {
    fill(target, 3 * size + 2);
    EXPECT_EQ(a.run(Read{a.buffer.sge(0, size), b.buffer.remote()}).byte_len, size);
    EXPECT_TRUE(same(source, target));
  }
  EXPECT_EQ(a.buffer.bytes()[size], 'a');
  EXPECT_EQ(b.buffer.bytes()[header + size], 'b');
}

using Segmentation = testing::TestWithParam<ibv_qp_type>;

INSTANTIATE_TEST_SUITE_P(, Segmentation, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         transport_name);

TEST_P(Segmentation, EverySmallSizeArrivesWithoutItsPadding) {
  const auto [a, b] = connected_pair({.type = GetParam()});
  for (std::size_t size = 0; size <= 130; ++size) expect_every_operation_moves(a, b, size);
}

TEST_P(Segmentation, SizesAroundEachMtuArrive) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    const auto [a, b] = connected_pair({.type = GetParam(), .mtu = mtu});
    const std::size_t packet = std::size_t{128} << mtu;
    for (const std::size_t whole : {packet, 2 * packet, 3 * packet, 15 * packet}) {
      for (const std::size_t size : {whole - 1, whole, whole + 1}) {
        if (GetParam() != IBV_QPT_UD || size <= kPage) expect_every_operation_moves(a, b, size);
      }
    }
  }
}

TEST_P(Segmentation, ThePsnMayWrapAnywhereInAMessage) {
  for (std::uint32_t before_wrap = 0; before_wrap < 13; ++before_wrap) {
    const auto [a, b] = connected_pair({.type = GetParam(), .psn = kLastPsn - before_wrap});
    expect_every_operation_moves(a, b, 4000);
    expect_every_operation_moves(a, b, 1);
  }
}

TEST(LargeMessages, SizesAroundPowersOfTwoArrive) {
  const auto [a, b] = connected_pair({.buffer_size = 3 * kMiB, .mtu = IBV_MTU_4096});
  for (std::size_t whole = 16 * kKiB; whole <= 2 * kMiB; whole *= 2) {
    for (const std::size_t size : {whole - 1, whole, whole + 1}) {
      expect_every_operation_moves(a, b, size);
    }
  }
}

TEST(LargeMessages, TensOfMegabytesArriveAcrossThePsnWrap) {
  const auto [a, b] =
      connected_pair({.buffer_size = 33 * kMiB, .mtu = IBV_MTU_4096, .psn = kLastPsn - 5000});
  expect_every_operation_moves(a, b, 32 * kMiB + 5);
}

TEST(LargeMessages, ThousandsOfTheSmallestPacketsArrive) {
  const auto [a, b] = connected_pair({.buffer_size = 2 * kMiB, .mtu = IBV_MTU_256});
  expect_every_operation_moves(a, b, kMiB + 1);
}

TEST(LargeMessages, AnUnreliableConnectionOnOneHostCarriesThemToo) {
  const auto [a, b] =
      connected_pair({.type = IBV_QPT_UC, .buffer_size = kMiB, .mtu = IBV_MTU_4096});
  // Small enough for a socket's buffer, since nothing recovers a packet that overflows it.
  expect_every_operation_moves(a, b, 128 * kKiB + 1);
}

TEST(LargeMessages, CrossBetweenProcessesInBothDirectionsAtOnce) {
  static constexpr std::size_t kSize = 12 * kMiB;
  static constexpr auto kExchange = [](const Mailbox& other, std::uint64_t ours) {
    const std::uint64_t theirs = 1 - ours;
    Endpoint self{{.buffer_size = 3 * kSize, .mtu = IBV_MTU_4096}};
    fill(self.buffer.bytes(0, kSize), ours);
    self.connect(other);
    self.post(Write{self.buffer.sge(0, kSize), self.peer.buffer + kSize}.unsignaled());
    self.run(Read{self.buffer.sge(2 * kSize, kSize), self.peer.buffer});
    other.meet();
    EXPECT_TRUE(same(self.buffer.bytes(kSize, kSize), pattern(kSize, theirs)));
    EXPECT_TRUE(same(self.buffer.bytes(2 * kSize, kSize), self.buffer.bytes(kSize, kSize)));
  };
  kExchange(Peer{[](const Mailbox& parent) { kExchange(parent, 1); }}, 0);
}

/// Keeps a queue full of requests of random kinds and sizes, each with a slot of both buffers.
class RandomTraffic {
 public:
  explicit RandomTraffic(std::uint32_t seed) : random_{seed} {}

  void run(std::uint64_t count) {
    for (std::uint64_t id = 0; id < count + kSlots; ++id) {
      if (id >= kSlots) finish(id - kSlots);
      if (id < count) start(id);
    }
  }

 private:
  static constexpr std::size_t kSlots = 48;
  static constexpr std::size_t kSlotSize = 32 * kKiB;
  enum class Kind { kSend, kWrite, kRead, kAtomic };
  struct Slot {
    Kind kind;
    std::size_t size;
  };

  void start(std::uint64_t id) {
    const auto& [a, b] = pair_;
    const auto kind = static_cast<Kind>(random_() % 4);
    const std::size_t limit = kSlotSize >> (random_() % 12);
    const std::size_t size = kind == Kind::kAtomic ? 8 : random_() % limit;
    const std::size_t offset = id % kSlots * kSlotSize;
    const ibv_sge local = a.buffer.sge(offset, size);
    slots_[id % kSlots] = {kind, size};
    fill((kind <= Kind::kWrite ? a : b).buffer.bytes(offset, size), id);
    switch (kind) {
      case Kind::kSend:
        b.receive(b.buffer.sge(offset, kSlotSize), id);
        a.post(size <= a.granted.max_inline_data ? Send{local}.id(id).inlined()
                                                 : Send{local}.id(id));
        break;
      case Kind::kWrite: a.post(Write{local, b.buffer.remote(offset)}.id(id)); break;
      case Kind::kRead: a.post(Read{local, b.buffer.remote(offset)}.id(id)); break;
      case Kind::kAtomic: a.post(FetchAdd{local, b.buffer.remote(offset), 0}.id(id)); break;
    }
  }

  void finish(std::uint64_t id) {
    const auto& [a, b] = pair_;
    const auto [kind, size] = slots_[id % kSlots];
    const std::size_t offset = id % kSlots * kSlotSize;
    a.send_cq.expect(id);
    if (kind == Kind::kSend) {
      EXPECT_EQ(b.receive_cq.expect(id).byte_len, size);
    }
    const Bytes target = (kind <= Kind::kWrite ? b : a).buffer.bytes(offset, size);
    const auto arrived = same(target, pattern(size, id));
    if (!arrived) fail("request " + std::to_string(id) + ": " + arrived.message());
  }

  std::mt19937 random_;
  Pair pair_ = connected_pair({.buffer_size = kSlots * kSlotSize, .psn = kLastPsn - 2000});
  std::array<Slot, kSlots> slots_{};
};

TEST(MixedRequests, CompleteInOrderWithTheRightBytes) {
  for (const std::uint32_t seed : {1, 2}) {
    SCOPED_TRACE(testing::Message{} << "seed " << seed);
    RandomTraffic{seed}.run(2000);
  }
}

}  // namespace
}  // namespace softhca::test
