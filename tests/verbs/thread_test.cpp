#include <array>
#include <atomic>
#include <deque>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

constexpr unsigned kThreads = 4;

/// Takes one completion if there is one, which must be a success.
std::optional<ibv_wc> poll_success(const Cq& cq) {
  const auto completion = cq.poll();
  if (completion && completion->status != IBV_WC_SUCCESS) {
    fail(ibv_wc_status_str(completion->status));
  }
  return completion;
}

void wait_until(const std::function<bool()>& condition, Where where = Where::current()) {
  if (!eventually(condition)) fail("the threads made no progress", where);
}

/// Whether a request was posted. A full queue is the only refusal that is allowed.
bool posted(int error) {
  if (error != ENOMEM) must(error);
  return error == 0;
}

TEST(Threads, EachWithItsOwnConnectionInSharedContexts) {
  const Device near;
  const Device far;
  in_parallel(kThreads, [&](unsigned thread) {
    Endpoint a{near};
    Endpoint b{far};
    connect(a, b);
    for (std::uint64_t round = 0; round < 100; ++round) {
      expect_delivery(a, b);
      fill(b.buffer.bytes(0, 20000), round * kThreads + thread);
      a.run(Read{a.buffer.sge(0, 20000), b.buffer.remote()});
      ASSERT_TRUE(same(a.buffer.bytes(0, 20000), b.buffer.bytes(0, 20000)));
    }
  });
}

TEST(Threads, SharingOneQueuePairCompleteEachRequestOnce) {
  constexpr std::uint64_t kEach = 1000;
  const auto [a, b] = connected_pair();
  std::vector<std::atomic<int>> completions(kThreads * kEach);
  std::atomic<std::uint64_t> total = 0;
  const auto reap = [&] {
    while (const auto completion = poll_success(a.send_cq)) {
      ++completions.at(completion->wr_id);
      ++total;
    }
  };
  in_parallel(kThreads, [&](unsigned thread) {
    for (std::uint64_t id = thread * kEach; id < (thread + 1) * kEach; ++id) {
      wait_until([&] {
        reap();
        return posted(a.try_post(FetchAdd{a.buffer.sge(8 * id, 8), b.buffer.remote(), 1}.id(id)));
      });
    }
    wait_until([&] {
      reap();
      return total == completions.size();
    });
  });
  EXPECT_EQ(b.buffer.word(), completions.size());
  for (std::uint64_t id = 0; id < completions.size(); ++id) {
    ASSERT_EQ(completions[id], 1) << id;
    const bool in_the_threads_order =
        id % kEach == 0 || a.buffer.word(8 * id) > a.buffer.word(8 * (id - 1));
    ASSERT_TRUE(in_the_threads_order) << id;
  }
}

TEST(Threads, SharingOneReceiveQueueGetEachMessageOnce) {
  constexpr std::uint32_t kEach = 300;
  const Device device;
  const Srq srq{device, 32};
  const Cq cq{device, 64};
  const Region buffer{device, kPage};
  for (int i = 0; i < 16; ++i) srq.receive(buffer.sge(0, 0));
  std::vector<std::atomic<int>> arrivals(std::size_t{kThreads} * kEach);
  std::atomic<std::size_t> total = 0;
  const auto reap = [&] {
    while (const auto completion = poll_success(cq)) {
      ++arrivals.at(ntohl(completion->imm_data));
      srq.receive(buffer.sge(0, 0));
      ++total;
    }
    return total == arrivals.size();
  };
  in_parallel(kThreads, [&](unsigned thread) {
    Endpoint a;
    Endpoint b{device, {.receive_cq = cq.get(), .srq = srq.get(), .rnr_timer = 1}};
    connect(a, b);
    for (std::uint32_t i = 0; i < kEach; ++i) {
      a.post(Send{}.immediate(thread * kEach + i));
      wait_until([&] {
        reap();
        return poll_success(a.send_cq).has_value();
      });
    }
    wait_until(reap);
  });
  for (const auto& count : arrivals) ASSERT_EQ(count, 1);
}

TEST(Threads, OnQueuePairsWhoseCompletionQueuesCrossDoNotDeadlock) {
  constexpr std::uint64_t kEach = 500;
  const Device device;
  std::deque<Cq> cqs;
  for (unsigned i = 0; i < kThreads; ++i) cqs.emplace_back(device, 4096);
  // Queue pair i sends to i ^ 1. Between them they use the queues in both orders and in a chain.
  constexpr std::array<std::pair<int, int>, kThreads> kUses{{{0, 1}, {1, 0}, {1, 2}, {2, 3}}};
  std::deque<Endpoint> endpoints;
  for (const auto& [send, receive] : kUses) {
    endpoints.emplace_back(
        device,
        Options{.depth = kEach, .send_cq = cqs[send].get(), .receive_cq = cqs[receive].get()});
  }
  connect(endpoints[0], endpoints[1]);
  connect(endpoints[2], endpoints[3]);

  std::atomic<std::uint64_t> total = 0;
  in_parallel(kThreads, [&](unsigned thread) {
    const Endpoint& self = endpoints[thread];
    const auto reap = [&] {
      while (poll_success(cqs[thread])) ++total;
      return total == 2 * kEach * kThreads;
    };
    for (std::uint64_t i = 0; i < kEach; ++i) {
      self.receive(self.buffer.sge(kPage, kPage));
      self.post(Send{self.buffer.sge(0, 100)});
      reap();
      if (i % 50 != 0) continue;
      // A newcomer joins two queues while both are in use.
      const Endpoint bridge{
          device, {.send_cq = cqs[(thread + 1) % kThreads].get(), .receive_cq = cqs[thread].get()}};
    }
    wait_until(reap);
  });
}

TEST(Threads, ControlVerbsDisturbNoTraffic) {
  const auto [a, b] = connected_pair();
  const auto in_turn = std::to_array<std::function<void()>>({
      [&] { const Region region{b.device, b.buffer.bytes()}; },
      [&] { must(b.try_modify({.min_rnr_timer = 3}, IBV_QP_MIN_RNR_TIMER)); },
      [&] { EXPECT_EQ(b.state(), IBV_QPS_RTS); },
      [&] { must(ibv_resize_cq(b.receive_cq.get(), 200)); },
      [&] { make_ah(a.device, route_to(a.device.gid())); },
      [&] {
        Endpoint c{a.device, {.receive_cq = a.receive_cq.get()}};
        Endpoint d{b.device, {.send_cq = b.send_cq.get()}};
        connect(c, d);
        expect_delivery(c, d);
      },
      [] { EXPECT_EQ(Device{}.port().state, IBV_PORT_ACTIVE); },
  });
  std::atomic<unsigned> busy = kThreads - 1;
  in_parallel(kThreads, [&](unsigned thread) {
    if (thread == 0) {
      while (busy > 0) expect_delivery(a, b);
      return;
    }
    reporting_failures([&] {
      for (unsigned i = 0; i < 140; ++i) in_turn[(i + thread) % in_turn.size()]();
    });
    --busy;
  });
}

TEST(Threads, AnErrorRacingWithPostsCompletesEachRequestOnceAndInOrder) {
  for (std::uint64_t round = 0; round < 20; ++round) {
    constexpr std::uint64_t kCount = 200;
    const auto [a, b] = connected_pair({.depth = kCount});
    std::atomic<std::uint64_t> count = 0;
    in_parallel(2, [&](unsigned thread) {
      if (thread == 0) {
        for (; count < kCount; ++count) {
          a.post(Write{a.buffer.sge(0, 3000), b.buffer.remote()}.id(count));
        }
      } else {
        wait_until([&] { return count >= round * 5; });
        a.move_to(IBV_QPS_ERR);
      }
    });
    bool flushing = false;
    for (std::uint64_t id = 0; id < kCount; ++id) {
      const ibv_wc completion = a.send_cq.any();
      flushing = flushing || completion.status != IBV_WC_SUCCESS;
      ASSERT_EQ(completion.wr_id, id);
      ASSERT_EQ(completion.status, flushing ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
    }
    EXPECT_FALSE(a.send_cq.poll());
  }
}

TEST(Threads, MayAllBeTheFirstToOpenTheDevice) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    in_parallel(kThreads, [](unsigned /*thread*/) {
      const auto [a, b] = connected_pair();
      expect_delivery(a, b);
    });
  }};
}

TEST(Threads, ObjectsOutliveTheThreadThatMadeAndUsedThem) {
  std::optional<Pair> pair;
  in_parallel(1, [&](unsigned /*thread*/) {
    pair.emplace(connected_pair());
    pair->a.post(Send{}.id(1));
  });
  pair->b.receive({});
  pair->a.send_cq.expect(1);
}

}  // namespace
}  // namespace softhca::test
