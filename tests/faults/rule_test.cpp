// What each fault rule does to a program.
#include <set>

#include "scene.hpp"

namespace softhca::test {
namespace {

/// The ids of those of 32 datagrams that arrive, in the order of their arrival.
std::string datagrams_under(const std::string& rules, const std::string& seed = "1") {
  return run_scene({{"SOFTHCA_FAULT", rules}, {"SOFTHCA_SEED", seed}}, [] {
    constexpr std::uint32_t kCount = 32;
    auto [a, b] = connected_pair({.type = IBV_QPT_UD, .depth = 128});
    for (std::uint32_t i = 0; i < 128; ++i) b.receive(b.buffer.sge(0, kGrhSize));
    // One list, so that each packet follows the last at once. The end is not SEND_WITH_IMM.
    std::vector<ibv_send_wr> requests(kCount + 1);
    for (std::uint32_t i = 0; i <= kCount; ++i) {
      requests[i] = {.next = i < kCount ? &requests[i + 1] : nullptr,
                     .opcode = i < kCount ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
                     .imm_data = i};
      requests[i].wr.ud = {a.peer_ah.get(), a.peer.qp_number, a.peer.qkey};
    }
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(a.qp.get(), requests.data(), &refused));
    for (ibv_wc next; ((next = b.receive_cq.next()).wc_flags & IBV_WC_WITH_IMM) != 0;) {
      std::fprintf(stderr, "%u ", next.imm_data);
    }
  });
}

TEST(PacketRules, EachDoesWhatItSays) {
  const std::string third = ",opcode=SEND_WITH_IMM,nth=3";
  EXPECT_TRUE(says(datagrams_under("drop" + third), "^0 1 3 4 "));
  EXPECT_TRUE(says(datagrams_under("corrupt" + third), "^0 1 3 4 "));
  EXPECT_TRUE(says(datagrams_under("duplicate" + third), "^0 1 2 2 3 "));
  // On a busy machine the held packet may give up waiting before the next is made.
  EXPECT_TRUE(eventually([&] { return says(datagrams_under("reorder" + third), "^0 1 3 2 4 "); }));
}

TEST(PacketRules, TheSeedFixesTheChoices) {
  const std::string rule = "drop=50%,opcode=SEND_WITH_IMM";
  EXPECT_EQ(datagrams_under(rule, "7"), datagrams_under(rule, "7"));
  EXPECT_NE(datagrams_under(rule, "7"), datagrams_under(rule, "8"));
}

TEST(PacketRules, ReliableDataSurvivesAllOfThemAtOnce) {
  const std::string log =
      run_with_faults("drop=2%;reorder=2%;duplicate=2%;corrupt=1%;ecn=5%;delay=200us,nth=9", [] {
        auto [a, b] = connected_pair({.timeout = 14});
        for (std::uint64_t round = 0; round < 20; ++round) {
          fill(a.buffer.bytes(), round);
          a.run(Write{a.buffer.sge(), b.buffer.remote()});
          ASSERT_TRUE(same(b.buffer.bytes(), a.buffer.bytes()));
          fill(a.buffer.bytes(), round + 100);
          a.run(Read{a.buffer.sge(), b.buffer.remote()});
          ASSERT_TRUE(same(a.buffer.bytes(), pattern(a.buffer.size(), round)));
        }
        b.buffer.word() = 0;
        for (int i = 0; i < 200; ++i) a.run(FetchAdd{a.buffer.sge(0, 8), b.buffer.remote(), 1});
        EXPECT_EQ(b.buffer.word(), 200U);
      });
  EXPECT_EQ(log, "") << "every rule fires, and nothing fails";
}

TEST(PacketRules, ADelayAndARateTakeAtLeastTheirTime) {
  for (const char* rule : {"delay=25ms", "rate=10mbit"}) {
    run_with_faults(rule, [] {
      auto [a, b] = connected_pair();
      const auto start = Clock::now();
      a.run(Write{a.buffer.sge(), b.buffer.remote()});
      EXPECT_GE(Clock::now() - start, 50ms);
    });
  }
}

TEST(Rules, OneThatNeverFiredIsReportedAtExit) {
  const std::string log = run_with_faults("drop,opcode=ATOMIC;duplicate", [] {
    auto [a, b] = connected_pair();
    expect_delivery(a, b);
  });
  EXPECT_TRUE(says(log, "^softhca.[0-9]+.: fault rule 'drop,opcode=ATOMIC' never fired\n$"));
}

TEST(Complete, FailsItsRequestInTurnAndFlushesTheRest) {
  run_with_faults("complete=REM_ACCESS_ERR,opcode=WRITE,nth=2", [] {
    auto [a, b] = connected_pair();
    fill(a.buffer.bytes(), 1);
    a.post(Send{}.id(0));
    for (const int id : {1, 2, 3})
      a.post(Write{a.buffer.sge(0, 8), b.buffer.remote(8UL * id)}.id(id));
    b.receive({});
    a.send_cq.expect(0);
    a.send_cq.expect(1);
    a.send_cq.expect(2, IBV_WC_REM_ACCESS_ERR);
    a.send_cq.expect(3, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(all_zero(b.buffer.bytes(16, 16)));
  });
}

TEST(QpError, HitsOnlyItsQpAndNeedsNoTraffic) {
  run_with_faults("qp-error,qp=#3", [] {
    auto [a, b] = connected_pair();
    auto [c, d] = connected_pair();
    c.receive({}, 5);
    c.device.expect_event(IBV_EVENT_QP_FATAL, c.qp.get());
    c.receive_cq.expect(5, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(d.state(), IBV_QPS_RTS);
    expect_delivery(a, b);
  });
}

void expect_device_event(const Device& device, ibv_event_type type) {
  ibv_async_event event = device.take_event();
  EXPECT_EQ(event.event_type, type);
  EXPECT_EQ(event.element.port_num, type == IBV_EVENT_DEVICE_FATAL ? 0 : 1);
  ibv_ack_async_event(&event);
}

TEST(PortDown, RaisesBothEventsAndAPatientRequestSurvives) {
  run_with_faults("port-down,nth=1,for=300ms", [] {
    auto [a, b] = connected_pair({.timeout = 15});
    const auto start = Clock::now();
    a.run(Write{a.buffer.sge(0, 8), b.buffer.remote()});
    EXPECT_GE(Clock::now() - start, 300ms);
    expect_device_event(b.device, IBV_EVENT_PORT_ERR);
    expect_device_event(b.device, IBV_EVENT_PORT_ACTIVE);
    EXPECT_EQ(a.device.port().state, IBV_PORT_ACTIVE);
  });
}

TEST(PortDown, ShowsInThePortAndExhaustsRetries) {
  const std::string log = run_with_faults("port-down", [] {
    auto [a, b] = connected_pair({.timeout = 8, .retry_count = 1});
    EXPECT_EQ(a.device.port().state, IBV_PORT_DOWN);
    a.run(Send{}, IBV_WC_RETRY_EXC_ERR);
  });
  EXPECT_TRUE(says(log, "note: the port is down"));
}

TEST(Fatal, FlushesAllWorkAndTheDeviceCanBeOpenedAgain) {
  run_with_faults("fatal,opcode=WRITE", [] {
    auto [a, b] = connected_pair();
    b.receive({}, 1);
    a.run(Write{{}, {}}, IBV_WC_WR_FLUSH_ERR);
    auto [c, d] = connected_pair();
    b.receive_cq.expect(1, IBV_WC_WR_FLUSH_ERR);
    expect_device_event(a.device, IBV_EVENT_DEVICE_FATAL);
    expect_device_event(b.device, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(refusal(ibv_alloc_pd(a.device.context())), EIO);
    c.run(Write{{}, {}});
    EXPECT_TRUE(c.device.raises_no_event());
  });
}

TEST(DeviceRemoval, TakesTheDeviceOffTheList) {
  run_with_faults("device-removal,nth=1", [] {
    auto [a, b] = connected_pair();
    a.run(Send{}, IBV_WC_WR_FLUSH_ERR);
    expect_device_event(b.device, IBV_EVENT_DEVICE_FATAL);
    EXPECT_FALSE(try_open());
    EXPECT_EQ(refusal(ibv_open_device(a.device.context()->device)), ENODEV);
  });
}

TEST(DeviceRemoval, ForATimeLetsItComeBack) {
  run_with_faults("device-removal,nth=1,for=50ms", [] {
    auto [a, b] = connected_pair();
    a.run(Send{}, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(eventually([] { return try_open() != nullptr; }));
    auto [c, d] = connected_pair();
    expect_delivery(c, d);
  });
}

}  // namespace
}  // namespace softhca::test
