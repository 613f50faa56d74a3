#include <rdma/rdma_cma.h>

#include <algorithm>
#include <random>

#include "fixture.hpp"

namespace softhca::rtrs {
namespace {

using enum Direction;

int code_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return 0;
}

struct Shape {
  std::uint16_t queue_depth;
  std::uint32_t chunk_size;
  bool invalidate_keys;
};

class EveryShape : public Rtrs, public ::testing::WithParamInterface<Shape> {
 protected:
  EveryShape() {
    server_options.queue_depth = GetParam().queue_depth;
    server_options.chunk_size = GetParam().chunk_size;
    client_options.invalidate_keys = GetParam().invalidate_keys;
    client_options.max_requests = 512;
    client_options.connections = 2;
  }
};

INSTANTIATE_TEST_SUITE_P(Rtrs, EveryShape,
                         ::testing::Values(Shape{1, 131072, false}, Shape{100, 65536, true},
                                           Shape{512, 8192, false}, Shape{512, 8192, true}));

TEST_P(EveryShape, DataAndErrorsComeBackUnchanged) {
  Request request = connect(1).acquire();
  ASSERT_EQ(request.buffer().size(), GetParam().chunk_size - 4096);
  std::mt19937 random{1};
  for (const std::size_t size : {0UL, 1UL, 4095UL, request.buffer().size()}) {
    std::string sent(size, 0);
    std::ranges::generate(sent, std::ref(random));
    std::ranges::copy(sent, request.buffer().begin());
    ASSERT_EQ(call(request, kWrite, kStore, 0, size), 0);
    EXPECT_TRUE(stored() == sent);
    EXPECT_EQ(call(request, kRead, kFail, ENOSPC, size), ENOSPC);
    std::ranges::fill(request.buffer(), 0);
    ASSERT_EQ(call(request, kRead, kStore, 0, size), 0);
    EXPECT_TRUE(std::string(request.buffer().begin(), request.buffer().begin() + size) == sent);
  }
  EXPECT_EQ(code_of([&] { call(request, kRead, kStore, 0, request.buffer().size() + 1); }),
            EMSGSIZE);
}

TEST_P(EveryShape, EveryChunkCanBeInFlightAtOnce) {
  connect(2);
  std::vector<Request> requests;
  while (auto request = client->try_acquire()) requests.push_back(std::move(*request));
  ASSERT_EQ(requests.size(), GetParam().queue_depth);
  for (std::size_t round = 0; round < 3; ++round) {
    const auto fill_of = [round](std::size_t index) { return std::uint8_t(index + round); };
    std::vector<std::array<std::uint8_t, 2>> messages(requests.size());
    std::vector<Submission> batch;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      messages[i] = {kFill, fill_of(i)};
      if (round == 1) {
        batch.push_back({&requests[i], kRead, messages[i], 3000});
      } else {
        requests[i].start(kRead, messages[i], 3000);
      }
    }
    Request::start_batch(batch);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      ASSERT_EQ(requests[i].wait(), 0);
      ASSERT_EQ(std::ranges::count(requests[i].buffer().first(3000), fill_of(i)), 3000);
    }
  }
  for (const auto& path : client->paths()) EXPECT_EQ(path.last_error, "");
}

/// Notes how many work requests the test's own thread posts with each call.
class Batches : public Rtrs {
 protected:
  Batches() {
    for (ibv_context** device = devices_; *device != nullptr; ++device) {
      post_send = std::exchange((*device)->ops.post_send, count_and_post);
    }
    posts.clear();
  }
  ~Batches() override {
    is_stalling = false;
    client.reset();
    server.reset();
    for (ibv_context** device = devices_; *device != nullptr; ++device) {
      (*device)->ops.post_send = post_send;
    }
    rdma_free_devices(devices_);
  }

  static inline thread_local std::vector<int> posts;

 private:
  static int count_and_post(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
    int& count = posts.emplace_back();
    for (const ibv_send_wr* each = list; each != nullptr; each = each->next) ++count;
    return post_send(qp, list, refused);
  }

  static inline decltype(&count_and_post) post_send = nullptr;
  ibv_context** devices_ = rdma_get_devices(nullptr);
};

TEST_F(Batches, EachConnectionGetsOneListAndEachRequestItsOwnAnswer) {
  connect(2);
  std::vector<Request> requests;
  std::array<std::array<std::uint8_t, 2>, 6> messages;
  std::vector<Submission> batch;
  requests.reserve(messages.size());
  for (std::size_t i = 0; i < messages.size(); ++i) {
    messages[i] = {i == 0 ? kFail : kFill, static_cast<std::uint8_t>(ENOSPC + i)};
    requests.push_back(client->acquire());
    batch.push_back({&requests[i], kRead, messages[i], 1000 * i});
  }
  Request::start_batch(batch);
  EXPECT_EQ(posts, (std::vector{3, 3}));
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(requests[i].wait(), i == 0 ? ENOSPC : 0);
    EXPECT_EQ(std::ranges::count(requests[i].buffer().first(1000 * i), messages[i][1]), 1000 * i);
  }
}

TEST_F(Batches, OneThatIsRefusedStartsNothing) {
  Request good = connect(1).acquire();
  Request other = client->acquire();
  Request busy = client->acquire();
  client_options.session_name = "stranger";
  Client stranger{client_options};
  Request foreign = stranger.acquire();
  const std::array<std::uint8_t, 2> message{kStall};
  busy.start(kWrite, message, 0);

  const std::pair<Submission, int> faults[] = {
      {{&other, kWrite, message, client->max_data_size() + 1}, EMSGSIZE},
      {{&busy, kWrite, message}, EBUSY},
      {{&good, kWrite, message}, EBUSY},
      {{&foreign, kWrite, message}, EINVAL},
  };
  for (const auto& [fault, code] : faults) {
    const std::array batch{Submission{&good, kWrite, message}, fault};
    EXPECT_EQ(code_of([&] { Request::start_batch(batch); }), code);
  }
  Request::start_batch({});
  is_stalling = false;
  EXPECT_EQ(busy.wait(), 0);
  EXPECT_EQ(call(good, kWrite, kStore), 0);
  EXPECT_EQ(calls, 2);
}

TEST_F(Rtrs, ThreadsShareFewerChunksWhilePathsComeAndGo) {
  server_options.queue_depth = 4;
  connect(2);
  std::atomic<bool> is_over = false;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (std::uint8_t fill = 0; fill < 8; ++fill) {
    threads.emplace_back([&, fill] {
      while (!is_over) {
        Request request = client->acquire();
        ASSERT_EQ(call(request, kRead, kFill, fill, 5000), 0);
        ASSERT_EQ(call(request, kWrite, kFill, fill, 5000), 0);
      }
    });
  }
  for (int round = 0; round < 10; ++round) {
    const int before = calls;
    EXPECT_TRUE(eventually([&] { return calls > before + 100; }));
    EXPECT_EQ(code_of([&] { client->remove_path(route(round % 2)); }), 0);
    EXPECT_TRUE(eventually([&] { return server->sessions().at(0).paths.size() == 1; }));
    EXPECT_EQ(code_of([&] { client->add_path(route(round % 2)); }), 0);
  }
  is_over = true;
}

TEST_F(Rtrs, RoundRobinAlternatesAndBothEndsCountAlike) {
  client_options.policy = Policy::kRoundRobin;
  Request request = connect(2).acquire();
  for (int i = 0; i < 10; ++i) ASSERT_EQ(call(request, i < 4 ? kRead : kWrite, kStore, 0, 100), 0);
  for (const Traffic& traffic : {client->paths()[0].traffic, client->paths()[1].traffic,
                                 server->sessions()[0].paths[1].traffic}) {
    EXPECT_EQ(traffic.reads, 2U);
    EXPECT_EQ(traffic.read_bytes, 200U);
    EXPECT_EQ(traffic.writes, 3U);
    EXPECT_EQ(traffic.written_bytes, 300U);
  }
  EXPECT_TRUE(eventually(
      [&] { return client->paths()[1].latency && server->sessions()[0].paths[1].latency; }));
}

TEST_F(Rtrs, ABlockedHandlerHoldsUpNobodyAndMinInflightAvoidsItsPath) {
  Request slow = connect(2).acquire();
  slow.start(kWrite, std::array<std::uint8_t, 2>{kStall}, 0);
  ASSERT_TRUE(eventually([&] { return calls == 1; }));
  Request quick = client->acquire();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(call(quick, kRead, kFill), 0);
  EXPECT_EQ(client->paths()[0].in_flight, 1U);
  EXPECT_EQ(client->paths()[1].traffic.reads, 5U);
  is_stalling = false;
  EXPECT_EQ(slow.wait(), 0);
}

TEST_F(Rtrs, RequestsBeyondTheServersThreadsWaitTheirTurn) {
  server_options.threads = 2;
  connect(1);
  std::vector<Request> requests;
  for (int i = 0; i < 5; ++i) {
    requests.push_back(client->acquire());
    requests.back().start(kWrite, std::array<std::uint8_t, 2>{kStall}, 0);
  }
  EXPECT_TRUE(
      eventually([&] { return calls >= 2 && server->sessions()[0].paths[0].in_flight == 5; }));
  EXPECT_EQ(calls, 2);
  is_stalling = false;
  for (Request& request : requests) EXPECT_EQ(request.wait(), 0);
}

TEST_F(Rtrs, ARequestWaitsForAServerThatRestarts) {
  Request request = connect(2).acquire();
  const std::uint64_t epoch = client->epoch();
  server.reset();
  request.start(kRead, std::array<std::uint8_t, 2>{kFill, 7}, 10);
  ASSERT_TRUE(eventually([&] { return client->paths()[1].failed_reconnects > 0; }));
  server_options.queue_depth = 256;  // Which changes the layout of the immediate.
  start_server();
  EXPECT_EQ(request.wait(), 0);
  EXPECT_EQ(request.buffer()[9], 7);
  EXPECT_GT(client->epoch(), epoch);
  EXPECT_TRUE(
      eventually([&] { return client->paths()[0].reconnects && client->paths()[1].reconnects; }));
}

TEST_F(Rtrs, WithEveryPathDownARequestFailsAfterTheTimeout) {
  client_options.no_path_timeout = 100ms;
  Request request = connect(1).acquire();
  server.reset();
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(call(request, kWrite, kStore), ETIMEDOUT);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 100ms);
  start_server();
  ASSERT_TRUE(eventually([&] { return client->paths()[0].state == PathState::kConnected; }));
  EXPECT_EQ(call(request, kWrite, kStore), 0);
}

TEST_F(Rtrs, WhateverAHandlerThrowsCountsAsEio) {
  Request request = connect(1).acquire();
  EXPECT_EQ(call(request, Direction::kWrite, kThrow), EIO);
}

TEST_F(Rtrs, CancelEndsAWait) {
  Request request = connect(1).acquire();
  auto waiter = std::async(std::launch::async, [&] { return call(request, kWrite, kStall); });
  EXPECT_TRUE(eventually([&] { return calls == 1; }));
  client->cancel();
  EXPECT_EQ(waiter.get(), ECANCELED);
  EXPECT_EQ(call(request, kWrite, kStore), ECANCELED);
}

TEST_F(Rtrs, RefusalsSayWhy) {
  server_options.admit = [this](const Address& address) { return address == route(0).source; };
  connect(1);
  EXPECT_EQ(code_of([&] { client->add_path(route(1)); }), EACCES);
  EXPECT_EQ(code_of([&] { client->add_path(route(0)); }), EEXIST);
  EXPECT_EQ(code_of([&] { client->remove_path(route(1)); }), ENOENT);
  EXPECT_EQ(code_of([&] { client->remove_path(route(0)); }), EBUSY);
  EXPECT_EQ(code_of([&] { Client{client_options}; }), ECONNRESET) << "the name is taken";
  EXPECT_EQ(client->paths().size(), 1U);
}

TEST_F(Rtrs, ThePathsOfASessionCannotLeadToTwoServers) {
  connect(1);
  const Server other{{.listen = {Address::parse("0.0.0.0", 0)}}, {}};
  Route stray = route(1);
  stray.destination = stray.destination.with_port(other.addresses()[0].port());
  EXPECT_EQ(code_of([&] { client->add_path(stray); }), ENXIO);
}

}  // namespace
}  // namespace softhca::rtrs
