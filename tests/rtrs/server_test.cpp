// The server, against a client that breaks the rules or fails over as Linux's does.
#include "fixture.hpp"
#include "rtrs/connection_set.hpp"

namespace softhca::rtrs {
namespace {

/// One path with one connection, on which a test can send anything.
class RawPath final : private ConnectionSet::Receiver {
 public:
  /// Paths with the same `identity` are attempts of one path. All belong to one session.
  RawPath(const Route& route, std::uint8_t identity, std::uint16_t attempt = 1) {
    link_.connect(route, {.connection_count = 1,
                          .attempt = attempt,
                          .path = {identity},
                          .session = {1},
                          .may_create_session = true});
    if (!run_until([this] { return link_.established() == 1; })) return;
    region_ = &link_.register_memory(memory_, 0);
    link_.expect_info(info_response_size(1));
    link_.send_info(encode_info_request("raw"));
    run_until([this] { return !chunks_.empty(); });
  }

  int error() const { return link_.failure() ? link_.failure()->code() : 0; }

  /// A write of one byte. `header` and `place` are those of a good request unless they are given.
  void send(std::uint32_t chunk, Order order, char data,
            const RequestHeader& header = {.message_size = 2},
            std::optional<Immediate::Place> place = {}) {
    const MutableBytes bytes = std::span{memory_}.subspan(std::size_t{32} * sent_++, 32);
    bytes[0] = data;
    bytes[1] = order;
    encode(header, bytes.subspan(3));
    link_.connection(0).write(slice(*region_, bytes), chunks_.at(chunk),
                              Immediate::request(place.value_or(Immediate::Place{chunk, 3}),
                                                 link_.reply()->geometry.queue_depth));
    link_.flush(0);
  }

  bool gets_response(std::uint32_t chunk) {
    return run_until([&] { return std::ranges::count(responses, chunk) > 0; });
  }
  bool gets_closed() {
    return !run_until([] { return false; }) && error() != 0;
  }

  std::vector<std::uint32_t> responses;

 private:
  /// Returns false if the link fails first.
  bool run_until(const std::function<bool()>& condition) {
    std::mutex unshared;
    std::unique_lock lock{unshared};
    eventually([&] {
      reactor_.wait(lock, {});
      link_.poll(*this);
      return condition() || link_.failure();
    });
    return condition();
  }

  void receive(const Arrival& arrival) override {
    if (arrival.immediate) return responses.push_back(arrival.immediate->response_chunk());
    chunks_ = decode_info_response(arrival.message, link_.reply()->geometry).value();
  }

  std::array<std::uint8_t, 1024> memory_{};
  Reactor reactor_;
  ConnectionSet link_{reactor_, {.connections = 1, .receives = 16}};
  const ibv_mr* region_ = nullptr;
  std::vector<RemoteBuffer> chunks_;
  unsigned sent_ = 0;
};

TEST_F(Rtrs, AMalformedRequestClosesOnlyItsOwnPath) {
  server_options.queue_depth = 5;
  server_options.chunk_size = 8192;
  Request bystander = connect(1).acquire();
  RawPath sibling{route(0), 1};
  const RequestHeader good{.message_size = 2};
  const std::pair<RequestHeader, Immediate::Place> faults[] = {
      {good, {5, 3}},
      {good, {0, 8190}},
      {good, {0, 1 << 20}},
      {good, {0, 4}},
      {{.message_size = 4}, {0, 3}},
      {{.direction = Direction::kRead, .reply_buffer = RemoteBuffer{0, 0, 8193}}, {0, 3}},
  };
  std::uint8_t count = 0;
  for (const auto& [header, place] : faults) {
    RawPath path{route(1), static_cast<std::uint8_t>(2 + count)};
    ASSERT_EQ(path.error(), 0);
    path.send(0, kStore, 'x', header, place);
    EXPECT_TRUE(path.gets_closed()) << "fault " << +count;
    ++count;
  }
  EXPECT_EQ(calls, 0);
  sibling.send(4, kStore, 's');
  EXPECT_TRUE(sibling.gets_response(4));
  EXPECT_EQ(call(bystander, Direction::kRead, kFill), 0);
}

TEST_F(Rtrs, ASecondRequestInABusyChunkClosesThePath) {
  start_server();
  RawPath path{route(0), 1};
  path.send(0, kStall, 'a');
  ASSERT_TRUE(eventually([&] { return calls == 1; }));
  path.send(0, kStore, 'b');
  EXPECT_TRUE(path.gets_closed());
  EXPECT_EQ(calls, 1);
}

TEST_F(Rtrs, AResendHasItsOwnChunkAndRunsAfterTheOriginal) {
  start_server();
  RawPath first{route(0), 1};
  RawPath second{route(1), 2};
  first.send(3, kStall, 'a');
  ASSERT_TRUE(eventually([&] { return calls == 1; }));
  second.send(3, kFail, 'b');  // Unlike a true resend, this shows if it lands on the original.
  EXPECT_TRUE(first.gets_closed());
  EXPECT_EQ(RawPath(route(1), 2, 1).error(), ECONNRESET);  // A round trip, to give it time.
  EXPECT_EQ(calls, 1);

  is_stalling = false;
  EXPECT_TRUE(second.gets_response(3));
  EXPECT_EQ(stored(), "a");
}

TEST_F(Rtrs, AnInquiryClosesAPathAndIsToldSoOnlyAfterItsLastRequest) {
  start_server();
  RawPath failed{route(0), 1};
  const RawPath healthy{route(1), 2};
  failed.send(0, kStall, 'a');
  ASSERT_TRUE(eventually([&] { return calls == 1; }));
  EXPECT_EQ(RawPath(route(1), 1, 2).error(), ECONNRESET);
  failed.send(1, kStore, 'b');
  EXPECT_TRUE(failed.gets_closed());
  EXPECT_EQ(RawPath(route(0), 1, 2).error(), ECONNRESET) << "nor can it reconnect yet";

  is_stalling = false;
  EXPECT_TRUE(eventually([&] { return RawPath(route(1), 1, 2).error() == EEXIST; }));
  EXPECT_EQ(stored(), "a");
  EXPECT_EQ(calls, 1);
}

TEST_F(Rtrs, AnInquiryIsAnsweredWhileALaterAttemptHasThePathsName) {
  start_server();
  const RawPath healthy{route(1), 2};
  for (const std::uint16_t attempt : {2, 3}) {
    RawPath later{route(0), 1, attempt};
    EXPECT_EQ(RawPath(route(1), 1, 2).error(), EEXIST);
    later.send(0, kStore, 'a');
    EXPECT_TRUE(later.gets_response(0));
  }
}

TEST_F(Rtrs, ADelayedConnectionRequestDoesNotCloseALaterPath) {
  start_server();
  RawPath path{route(0), 1, 0};
  EXPECT_EQ(RawPath(route(0), 1, UINT16_MAX).error(), ECONNRESET);
  path.send(0, kStore, 'a');
  EXPECT_TRUE(path.gets_response(0));
}

TEST_F(Rtrs, AClientThatAnswersNoHeartbeatsLosesItsSession) {
  server_options.heartbeat = {10ms, 50ms};
  start_server();
  const RawPath silent{route(0), 1};
  ASSERT_EQ(silent.error(), 0);
  EXPECT_TRUE(eventually([&] { return server->sessions().empty(); }));
}

}  // namespace
}  // namespace softhca::rtrs
