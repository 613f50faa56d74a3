// Marks, congestion notification packets and pacing, as they look on the wire.
#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {
namespace {

/// One CNP brings the rate to 1 Gb/s, where it stays.
Testbed::Config with_steady_rate(ibv_qp_type type) {
  Testbed::Config config{.endpoint{.type = type}};
  config.host.congestion = {
      .pacing_slack = 0us, .dcqcn_line_rate = 2e9, .dcqcn_increase_period = 10s};
  return config;
}

TEST(CongestionState, OnlyAlgorithmsThatObeyMarksAskForThem) {
  for (const Algorithm algorithm : kImplementedAlgorithms) {
    Testbed net{{.endpoint{.algorithm = algorithm}}};
    net.a.post(IBV_WR_RDMA_WRITE, 8);
    const bool is_deaf = algorithm == Algorithm::kNone || algorithm == Algorithm::kSwift;
    EXPECT_EQ(net.a.tap.sent.at(0).path.ecn(),
              is_deaf ? wire::Ecn::kNotCapable : wire::Ecn::kCapable);
  }
}

TEST(CongestionState, ALosslessLinkHasNone) {
  Testbed net{{.host{.limits{.run_bytes = 8192}}}};
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  EXPECT_EQ(net.a.tap.sent.at(0).path.ecn(), wire::Ecn::kNotCapable);
  EXPECT_FALSE(net.a.endpoint.qp().congestion_status().is_active);
}

TEST(CongestionState, ACnpHasTheStandardBytes) {
  Testbed net{{.faults{.mark = 1}}};
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  std::vector<std::uint8_t> expected{0x81, 0, 0xff, 0xff, 0x40, 0, 0x40, 0x00};
  expected.resize(12 + 16);
  ASSERT_EQ(net.a.endpoint.qp().number(), Qpn{0x4000});
  EXPECT_EQ(net.b.tap.sent.back().bytes, expected);
  EXPECT_TRUE(net.a.tap.sent.size() == 1) << "a marked acknowledgement gets no CNP";
}

TEST(CongestionState, ABurstOfMarksGetsOneCnpAtOnceAndOneAnIntervalLater) {
  Testbed net{{.faults{.mark = 1}}};
  net.a.post(IBV_WR_RDMA_WRITE, 30 << 10);
  net.scheduler.run_for(net.config.host.congestion.cnp_interval);
  EXPECT_EQ(net.b.tap.count(wire::Kind::kCnp), 1U);
  net.settle();
  EXPECT_EQ(net.b.endpoint.qp().congestion_status().marks_received, 30U);
  EXPECT_EQ(net.b.endpoint.qp().congestion_status().cnps_sent, 2U);
  EXPECT_EQ(net.a.endpoint.qp().congestion_status().cnps_received, 2U);
}

TEST(CongestionState, ACnpPacesEveryKindOfSender) {
  const std::pair<ibv_qp_type, ibv_wr_opcode> cases[] = {{IBV_QPT_RC, IBV_WR_RDMA_WRITE},
                                                         {IBV_QPT_RC, IBV_WR_RDMA_READ},
                                                         {IBV_QPT_UC, IBV_WR_RDMA_WRITE},
                                                         {IBV_QPT_UD, IBV_WR_SEND}};
  for (const auto& [type, opcode] : cases) {
    Testbed net{with_steady_rate(type)};
    Testbed::Side& source = opcode == IBV_WR_RDMA_READ ? net.b : net.a;
    source.wire.faults().mark = 1;
    net.a.post(opcode, 8);
    net.settle();
    source.wire.faults().mark = 0;
    ASSERT_EQ(source.endpoint.qp().congestion_status().rate, 1e9);

    // With the 82 bytes around it, each takes 8 us.
    source.tap.sent.clear();
    for (int i = 0; i < 50; ++i) net.a.post(opcode, 918);
    net.scheduler.run_for(8us * 25 + (&source == &net.b ? 5us : 0us) - 1ns);
    EXPECT_EQ(source.tap.sent.size(), 25U) << "type " << type << ", opcode " << opcode;
    net.settle();
    EXPECT_EQ(statuses(net.a.sends()), successes(51));
  }
}

TEST(CongestionState, AResponderThatIsPacedBeyondThePeersTimeoutStillAnswers) {
  // A packet a second, where the requester gives up at the first timeout.
  Testbed::Config config = with_steady_rate(IBV_QPT_RC);
  config.endpoint.retry_count = 0;
  config.host.congestion.dcqcn_line_rate = 16e3;
  config.host.congestion.dcqcn_min_rate = 8e3;
  Testbed net{config};
  net.b.wire.faults().mark = 1;
  net.a.post(IBV_WR_RDMA_READ, 8);
  net.settle();
  net.b.wire.faults().mark = 0;
  ASSERT_EQ(net.b.endpoint.qp().congestion_status().rate, 8e3);

  net.a.post(IBV_WR_RDMA_READ, 4 << 10);
  net.settle();
  EXPECT_EQ(statuses(net.a.sends()), successes(2));
}

TEST(CongestionState, APacedSenderThatLosesTheLinkInMidMessageDoesNotBlameItsPeer) {
  Testbed::Config config = with_steady_rate(IBV_QPT_RC);
  config.host.limits.window_bytes = 16 << 10;
  config.endpoint.retry_count = 0;
  Testbed net{config};
  net.a.wire.faults().mark = 1;
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  net.a.wire.faults().mark = 0;
  // The first paced packet always asks for an acknowledgement.
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();

  config.endpoint.timeout = 0;
  Endpoint unanswered{net.a.host, config.endpoint};
  const Endpoint never_ready{net.b.host, config.endpoint};
  ASSERT_TRUE(unanswered.connect(never_ready));
  net.a.post(IBV_WR_RDMA_WRITE, 4 << 10);
  ASSERT_EQ(net.a.tap.sent.size(), 3U) << "pacing should hold back all but the first packet";
  ibv_sge entry = net.a.memory.entry(0, 16 << 10);
  ASSERT_TRUE(unanswered.post(ibv_send_wr{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND}));
  net.settle();
  EXPECT_EQ(statuses(net.a.sends()), successes(3));
  EXPECT_EQ(net.a.counter(Counter::kAckTimeouts), 0U);
}

TEST(CongestionState, AWindowBelowOnePacketDoesNotSlowReplies) {
  Testbed net{{.faults{.delay = 1ms}, .endpoint{.algorithm = Algorithm::kLdcp}}};
  net.b.wire.faults().mark = 1;
  net.b.post(IBV_WR_RDMA_WRITE, 512 << 10);
  net.settle();
  net.b.wire.faults().mark = 0;
  ASSERT_LT(net.b.endpoint.qp().congestion_status().window, 1);

  net.b.tap.sent.clear();
  net.a.post(IBV_WR_RDMA_READ, 16 << 10);
  net.scheduler.run_for(1ms + 1us);
  EXPECT_EQ(net.b.tap.count(wire::Kind::kReadResponse), 16U);
}

TEST(CongestionState, EachEchoedMarkShrinksTheWindowOfLdcp) {
  Testbed net{{.faults{.mark = 1}, .endpoint{.algorithm = Algorithm::kLdcp}}};
  const double before = net.a.endpoint.qp().congestion_status().window;
  net.a.post(IBV_WR_RDMA_WRITE, 20 << 10);
  net.settle();
  EXPECT_EQ(net.a.endpoint.qp().congestion_status().window, before - 20 * 0.5);
}

TEST(CongestionState, AMarkedRequestThatLetsAFatalNakLeaveIsNotExecuted) {
  Testbed net{{}};
  wire::Path path = net.a.peer_address.path;
  path.set_ecn(wire::Ecn::kMarked);
  const std::uint64_t word = 42;
  const auto write_with = [&](Key key) {
    const wire::Header header{.opcode = {wire::Service::kRc, wire::Operation::kWriteOnly},
                              .ack_requested = true,
                              .dest_qp = net.b.endpoint.qp().number(),
                              .remote_key = key,
                              .length = sizeof word,
                              .remote_address = net.b.memory.address()};
    net.b.host.act([&] { net.b.host.shard().deliver({{header, bytes_of(word)}, &path}); });
  };

  net.b.tap.is_full = [] { return true; };
  write_with(Key{});
  ASSERT_EQ(net.b.endpoint.qp().state(), IBV_QPS_RTS);
  net.b.tap.is_full = [] { return false; };
  write_with(net.b.memory.key());
  EXPECT_EQ(net.b.endpoint.qp().state(), IBV_QPS_ERR);
  EXPECT_EQ(net.b.memory.word(0), 0U);
}

TEST(CongestionState, ARoundTripIsNotTimedAcrossAResend) {
  Testbed net{{.faults{.delay = 30us}}};
  net.a.tap.lose(with_psn(0));
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  EXPECT_EQ(net.a.endpoint.qp().congestion_status().round_trip, 0us);
  EXPECT_EQ(net.a.endpoint.qp().congestion_status().packets_resent, 1U);
  net.a.post(IBV_WR_RDMA_WRITE, 8);
  net.settle();
  EXPECT_EQ(net.a.endpoint.qp().congestion_status().round_trip, 60us);
}

}  // namespace
}  // namespace softhca::transport::testing
