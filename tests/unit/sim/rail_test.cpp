// A cluster's rail with real frames, in simulated time.
#include "sim/rail/rail.hpp"

#include <gmock/gmock.h>

#include "sim/rail/ethernet.hpp"
#include "sim/rail/pace_check.hpp"
#include "sim/report/rail_report.hpp"

namespace softhca::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;
using RealFrame = std::vector<std::uint8_t>;

constexpr std::uint8_t kEveryHost = 0xff;
constexpr std::size_t kBthOffset = 14 + 20 + 8;
constexpr wire::Opcode kWriteMiddle{wire::Service::kRc, wire::Operation::kWriteMiddle};

std::uint16_t ipv4_sum(const RealFrame& frame) {
  std::uint32_t sum = 0;
  for (std::size_t at = 14; at < 34; at += 2) sum += load_be16(&frame[at]);
  return sum % 0xffff;
}

/// It takes 1,000 bytes of a cable, and has 918 of payload.
RealFrame roce_frame(std::uint8_t from, std::uint8_t to, std::uint8_t qp = 2,
                     wire::Opcode opcode = kWriteMiddle) {
  RealFrame frame(976);
  frame[0] = to == kEveryHost ? 0xff : 2;
  frame[5] = to;
  frame[6] = 2;
  frame[11] = from;
  store_be16(&frame[12], 0x0800);
  const wire::Path path{address_of(from), address_of(to), 0, 2};
  wire::write_ip_header(path, frame.size() - kBthOffset, 0, &frame[14]);
  store_be16(&frame[24], 0xffff - ipv4_sum(frame));
  store_be16(&frame[36], 4791);
  frame[kBthOffset] = opcode.value();
  frame[kBthOffset + 7] = qp;
  return frame;
}

/// Four hosts that the switch has heard from. A frame takes 1 us.
class RailTest : public ::testing::Test {
 protected:
  struct Arrived {
    std::uint32_t port;
    Instant time;
    RealFrame frame;
  };

  void build(const SwitchSettings& switches = {}) {
    rail.emplace(scheduler, RailSettings{8e9, switches},
                 Rail::Config{.name = "rail0", .hosts = {"a", "b", "c", "d"}},
                 [this](std::uint32_t port, RealFrame frame) {
                   arrived.push_back({port, scheduler.now(), std::move(frame)});
                 });
    for (std::uint8_t host = 0; host < 4; ++host) send(1, host, kEveryHost);
    scheduler.run_until(Instant{1s});
    arrived.clear();
  }
  void send(int count, std::uint8_t from, std::uint8_t to, std::uint8_t qp = 2,
            wire::Opcode opcode = kWriteMiddle) {
    for (int i = 0; i < count; ++i) rail->send(from, roce_frame(from, to, qp, opcode));
  }
  RailOutcome incast(int frames_each) {
    for (std::uint8_t host = 1; host < 4; ++host) send(frames_each, host, 0);
    scheduler.run_for(1s);
    return rail->outcome();
  }
  std::vector<std::uint32_t> ports_reached() {
    scheduler.run_for(1s);
    std::vector<std::uint32_t> ports;
    for (const Arrived& one : std::exchange(arrived, {})) ports.push_back(one.port);
    return ports;
  }

  Scheduler scheduler;
  std::optional<Rail> rail;
  std::vector<Arrived> arrived;
};

TEST_F(RailTest, AFrameArrivesUnchangedAfterTwoCables) {
  build();
  send(1, 1, 2);
  scheduler.run_for(1s);
  ASSERT_EQ(arrived.size(), 1);
  EXPECT_EQ(arrived[0].port, 2);
  EXPECT_EQ(arrived[0].time, Instant{1s + 4us});
  EXPECT_EQ(arrived[0].frame, roce_frame(1, 2));
}

TEST_F(RailTest, GroupsAndUnknownAddressesReachEveryOtherHost) {
  build();
  send(1, 1, kEveryHost);
  EXPECT_THAT(ports_reached(), ElementsAre(0, 2, 3));
  send(1, 1, 9);
  EXPECT_THAT(ports_reached(), ElementsAre(0, 2, 3));
  rail->send(3, roce_frame(9, 0));
  send(1, 1, 9);
  EXPECT_THAT(ports_reached(), ElementsAre(0, 3));
}

TEST_F(RailTest, AFrameThatIsCutShortIsCarriedIfItHasAddresses) {
  build();
  const RealFrame whole = roce_frame(1, 2);
  for (std::ptrdiff_t size = 0; size < 100; ++size) {
    rail->send(1, RealFrame{whole.begin(), whole.begin() + size});
  }
  EXPECT_EQ(ports_reached().size(), 100 - kEthernetHeaderSize);
}

TEST_F(RailTest, QueuePairsTakeTurnsAtTheirPortAndACnpGoesFirst) {
  build();
  send(100, 1, 0, 2);
  send(1, 1, 0, 3);
  send(1, 1, 0, 4, wire::kCnp);
  scheduler.run_for(1s);
  std::vector<int> qps;
  for (const Arrived& one : std::span{arrived}.first(5)) qps.push_back(one.frame[kBthOffset + 7]);
  EXPECT_THAT(qps, ElementsAre(2, 4, 2, 3, 2));
}

TEST_F(RailTest, AnAcknowledgementDoesNotOvertakeAReadResponse) {
  build();
  constexpr wire::Opcode kAck{wire::Service::kRc, wire::Operation::kAcknowledge};
  send(10, 1, 0, 2, {wire::Service::kRc, wire::Operation::kReadResponseMiddle});
  send(1, 1, 0, 2, kAck);
  scheduler.run_for(1s);
  EXPECT_EQ(arrived.back().frame[kBthOffset], kAck.value());
}

TEST_F(RailTest, WithPfcAnIncastLosesNothingAndSharesThePort) {
  build({.buffer = 50'000});
  const RailOutcome outcome = incast(2000);
  EXPECT_EQ(arrived.size(), 6000);
  EXPECT_GT(outcome.tally.pauses, 0);
  ASSERT_TRUE(outcome.traffic);
  EXPECT_EQ(outcome.traffic->bottleneck, "a");
  EXPECT_NEAR(outcome.traffic->utilization, 1, 0.01);
  EXPECT_NEAR(outcome.traffic->jain_index, 1, 0.01);
  EXPECT_NEAR(outcome.traffic->total_rate, 8e9 * 0.918, 8e7);
  EXPECT_NEAR(outcome.traffic->queued_bytes.mean, 3 * 42'000, 10'000);
  EXPECT_THAT(outcome.traffic->flows, ElementsAre("b to a", "c to a", "d to a"));
}

TEST_F(RailTest, WithoutPfcWhatDoesNotFitIsDropped) {
  build({.buffer = 50'000, .pfc = false});
  const RailOutcome outcome = incast(1000);
  EXPECT_NEAR(arrived.size(), 1050, 3);
  EXPECT_EQ(arrived.size() + outcome.tally.dropped, 3000);
}

TEST_F(RailTest, AMarkKeepsTheHeaderChecksumRight) {
  build({.ecn_min = 10'000, .ecn_max = 10'000});
  const RailOutcome outcome = incast(100);
  std::uint64_t marked = 0;
  for (const Arrived& one : arrived) {
    marked += inspect_frame(one.frame, 4791)->ecn == wire::Ecn::kMarked ? 1 : 0;
    EXPECT_EQ(ipv4_sum(one.frame), 0);
  }
  EXPECT_GT(marked, 250);
  EXPECT_EQ(marked, outcome.tally.marked);
}

TEST(Ethernet, AnIpv6FrameIsMarkedInItsTrafficClass) {
  RealFrame frame(100);
  store_be16(&frame[12], 0x86dd);
  store_be32(&frame[14], 0x6ba12345);
  EXPECT_EQ(inspect_frame(frame, 4791)->ecn, wire::Ecn::kCapable);
  mark_frame(frame);
  EXPECT_EQ(load_be32(&frame[14]), 0x6bb12345);
}

TEST_F(RailTest, AReportOfAMachineThatFellBehindHasNoRates) {
  build();
  RailReport report{.name = "x", .rails = {incast(1000)}};
  const auto has_rates = [&] {
    const std::string page = to_html(report);
    return page.find("Utilization") != std::string::npos ||
           page.find("\"utilization\"") != std::string::npos;
  };
  EXPECT_TRUE(has_rates());
  report.complaint = "too slow";
  EXPECT_FALSE(has_rates());
  EXPECT_NE(to_html(report).find(R"("warning":"too slow")"), std::string::npos);
}

/// After a tenth of a second at 1 Gb/s, on two processors.
std::optional<std::string> complaint_after(int frames, Duration lateness, Duration processor_time,
                                           std::uint64_t unread = 0) {
  PaceCheck check{{.rate = 1e9}, 2};
  for (int i = 0; i < frames; ++i) check.count_frame(1000, lateness);
  check.count_unread(unread);
  check.end_period({100ms, processor_time, 500, 1000ULL * frames});
  return check.complaint();
}

TEST(PaceCheck, AFullPortOrLightTrafficIsNoCauseForComplaint) {
  EXPECT_EQ(complaint_after(12'500, 1ms, 80ms), std::nullopt);
  EXPECT_EQ(complaint_after(5000, 1ms, 15ms), std::nullopt);
  EXPECT_EQ(complaint_after(500, 1ms, 30ms), std::nullopt);
  EXPECT_EQ(complaint_after(10, 1s, 1ms), std::nullopt);
}

TEST(PaceCheck, ItNamesLatenessLossAndWantOfProcessorTime) {
  EXPECT_THAT(complaint_after(12'500, 4ms, 20ms), Optional(HasSubstr("more than 3 ms late")));
  EXPECT_THAT(complaint_after(12'500, 1ms, 20ms, 7), Optional(HasSubstr("7 packets were lost")));
  EXPECT_THAT(complaint_after(5000, 1ms, 60ms), Optional(HasSubstr("too little processor time")));
}

/// The same, for several such periods in which the switch itself has little to do.
std::optional<std::string> complaint_under(ThreadLoad threads, std::uint64_t bytes, int periods) {
  PaceCheck check{{.rate = 1e9}, 2};
  for (int i = 0; i < periods; ++i) {
    check.count_frame(bytes, 1ms);
    check.end_period({100ms, 1ms, 500, bytes, threads});
  }
  return check.complaint();
}

TEST(PaceCheck, ItNamesHostsThatOtherWorkKeptFromFillingAPort) {
  const ThreadLoad starved{.running = 0.3, .waiting = 4};
  EXPECT_THAT(complaint_under(starved, 1'000'000, 10), Optional(HasSubstr("no port was full")));
  EXPECT_EQ(complaint_under(starved, 12'500'000, 10), std::nullopt) << "a full port";
  EXPECT_EQ(complaint_under(starved, 1'000'000, 2), std::nullopt) << "a short transfer";
  EXPECT_EQ(complaint_under({1.9, 7}, 1'000'000, 10), std::nullopt) << "many that poll";
  EXPECT_EQ(complaint_under({0.05, 0.1}, 1'000'000, 10), std::nullopt) << "little to send";
}

TEST(RailRate, ParametersFollowTheRateUnlessTheyWereChosen) {
  const congestion::Parameters adapted = adapt_to_rate({.swift_target = 7ms}, 1e8);
  EXPECT_EQ(adapted.dcqcn_line_rate, 1e8);
  EXPECT_EQ(adapted.cnp_interval, 5ms);
  EXPECT_EQ(adapted.swift_target, 7ms);
}

}  // namespace
}  // namespace softhca::sim
