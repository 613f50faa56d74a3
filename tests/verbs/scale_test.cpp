#include <sys/resource.h>

#include <array>
#include <ctime>
#include <deque>
#include <thread>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

std::chrono::nanoseconds processor_time(pid_t process) {
  clockid_t clock{};
  must(clock_getcpuclockid(process, &clock));
  timespec time{};
  must(clock_gettime(clock, &time));
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

TEST(Scale, AnIdleConnectedProcessUsesUnderOnePercentOfACore) {
  const Peer peer{[](const Mailbox& parent) {
    const Device device;
    const CompletionChannel channel{device};
    Endpoint b{device, {.channel = channel.get()}};
    b.connect(parent);
    b.run(Write{b.buffer.sge(), b.peer.buffer});
    b.receive({});
    b.receive_cq.arm();
    parent.meet();
    channel.next();
  }};
  Endpoint a;
  a.connect(peer);
  a.run(Read{a.buffer.sge(), a.peer.buffer});
  peer.meet();

  std::this_thread::sleep_for(100ms);
  const auto start = Clock::now();
  const auto before = processor_time(peer.pid());
  std::this_thread::sleep_for(600ms);
  const auto used = processor_time(peer.pid()) - before;
  EXPECT_LT(used.count(), (Clock::now() - start).count() / 100) << "in nanoseconds";
  a.run(Send{});
}

TEST(Scale, AThousandConnectedQueuePairsFitUnder256DescriptorsAndNoLockedMemory) {
  static constexpr std::size_t kCount = 1000;
  static constexpr auto kExchange = [](const Mailbox& other) {
    const Device device;
    const Cq cq{device, 2 * kCount};
    const Options options{
        .buffer_size = kPage, .depth = 2, .send_cq = cq.get(), .receive_cq = cq.get()};
    std::deque<Endpoint> endpoints;
    std::array<Address, kCount> addresses{};
    for (Address& address : addresses) address = endpoints.emplace_back(device, options).address();
    other.send(addresses);
    addresses = other.receive<decltype(addresses)>();
    for (std::size_t i = 0; i < kCount; ++i) {
      endpoints[i].connect(addresses[i]);
      endpoints[i].receive(endpoints[i].buffer.sge(8, 8));
      endpoints[i].buffer.word() = i;
    }
    other.meet();
    for (const Endpoint& endpoint : endpoints) endpoint.post(Send{endpoint.buffer.sge(0, 8)});
    for (std::size_t i = 0; i < 2 * kCount; ++i) cq.next();
    for (std::size_t i = 0; i < kCount; ++i) EXPECT_EQ(endpoints[i].buffer.word(8), i);
    other.meet();
  };
  kExchange(Peer{[](const Mailbox& parent) {
    constexpr rlimit kDescriptors{256, 256};
    constexpr rlimit kNone{0, 0};
    must(setrlimit(RLIMIT_NOFILE, &kDescriptors));
    must(setrlimit(RLIMIT_MEMLOCK, &kNone));
    kExchange(parent);
  }});
}

TEST(Scale, NoReadTimesOutBehindThoseOfAThousandOtherQueuePairs) {
  static constexpr std::size_t kCount = 1000;
  static constexpr std::size_t kReads = 8;
  static constexpr auto kRead = [](const Mailbox& other) {
    const Device device;
    const Cq cq{device, kReads * kCount};
    // The shortest timeout that there is, and much less than all the reads take.
    const Options options{.depth = kReads,
                          .send_cq = cq.get(),
                          .receive_cq = cq.get(),
                          .timeout = 12,
                          .retry_count = 2};
    std::deque<Endpoint> endpoints;
    std::array<Address, kCount> addresses{};
    for (Address& address : addresses) address = endpoints.emplace_back(device, options).address();
    other.send(addresses);
    addresses = other.receive<decltype(addresses)>();
    for (std::size_t i = 0; i < kCount; ++i) endpoints[i].connect(addresses[i]);
    other.meet();
    for (const Endpoint& endpoint : endpoints) {
      for (std::size_t i = 0; i < kReads; ++i)
        endpoint.post(Read{endpoint.buffer.sge(), endpoint.peer.buffer});
    }
    for (std::size_t i = 0; i < kReads * kCount; ++i) cq.next();
    other.meet();
  };
  const char* link = std::getenv("SOFTHCA_LINK");
  if (link != nullptr && std::string_view{link} == "udp") GTEST_SKIP() << "this is about rings";
  kRead(Peer{[](const Mailbox& parent) { kRead(parent); }});
}

constexpr std::size_t kRanks = 8;
using Row = std::array<Address, kRanks>;

/// One of kRanks processes, which sends messages to each of them, itself included.
void all_to_all_rank(const Mailbox& parent) {
  constexpr std::size_t kSize = 40'000;
  constexpr std::size_t kRounds = 4;
  const auto rank = parent.receive<std::size_t>();
  const Device device;
  std::deque<Endpoint> links;
  Row row{};
  for (Address& address : row) {
    address = links.emplace_back(device, Options{.buffer_size = 2 * kSize}).address();
  }
  parent.send(row);
  row = parent.receive<Row>();
  for (std::size_t other = 0; other < kRanks; ++other) links[other].connect(row[other]);
  parent.meet();
  parent.meet();

  for (std::size_t round = 0; round < kRounds; ++round) {
    const auto seed = [&](std::size_t from, std::size_t to) {
      return (round * kRanks + from) * kRanks + to;
    };
    for (std::size_t other = 0; other < kRanks; ++other) {
      const Endpoint& link = links[other];
      fill(link.buffer.bytes(0, kSize), seed(rank, other));
      link.receive(link.buffer.sge(kSize, kSize));
      link.post(Send{link.buffer.sge(0, kSize)});
    }
    for (std::size_t other = 0; other < kRanks; ++other) {
      const Endpoint& link = links[other];
      link.send_cq.next();
      link.receive_cq.next();
      EXPECT_TRUE(same(link.buffer.bytes(kSize, kSize), pattern(kSize, seed(other, rank))));
    }
  }
}

TEST(Scale, ManyProcessesTalkAllToAll) {
  std::deque<Peer> ranks;
  std::array<Row, kRanks> rows{};
  for (std::size_t rank = 0; rank < kRanks; ++rank) ranks.emplace_back(all_to_all_rank).send(rank);
  for (std::size_t rank = 0; rank < kRanks; ++rank) rows[rank] = ranks[rank].receive<Row>();
  for (std::size_t rank = 0; rank < kRanks; ++rank) {
    Row column{};
    for (std::size_t other = 0; other < kRanks; ++other) column[other] = rows[other][rank];
    ranks[rank].send(column);
  }
  // No rank passes the second meeting until all have reached the first.
  for (const Peer& rank : ranks) rank.meet();
  for (const Peer& rank : ranks) rank.meet();
  for (Peer& rank : ranks) EXPECT_EQ(rank.wait(), 0);
}

}  // namespace
}  // namespace softhca::test
