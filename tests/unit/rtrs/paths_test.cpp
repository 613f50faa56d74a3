#include <gtest/gtest.h>

#include "rtrs/heartbeat_monitor.hpp"
#include "rtrs/policy.hpp"
#include "rtrs/spin_budget.hpp"

namespace softhca::rtrs {
namespace {

using namespace std::chrono_literals;

TEST(Route, TakesTheFormsOfLinuxAndAPort) {
  const auto normal = [](const char* text) { return Route::parse(text, 1234).to_string(); };
  EXPECT_EQ(normal("192.0.2.1"), "192.0.2.1:1234");
  EXPECT_EQ(normal("ip:192.0.2.2,ip:192.0.2.1:99"), "192.0.2.2,192.0.2.1:99");
  EXPECT_EQ(normal("2001:db8::2@2001:db8::1"), "2001:db8::2,[2001:db8::1]:1234");
  EXPECT_EQ(normal("[2001:db8::1]:99"), "[2001:db8::1]:99");
  EXPECT_EQ(normal("::ffff:192.0.2.1"), "192.0.2.1:1234");
}

TEST(Route, RefusesWhatIsNoPath) {
  for (const char* text : {"", ",192.0.2.1", "192.0.2.256", "192.1", "192.0.2.1:65536",
                           "192.0.2.1:", "192.0.2.1,::1", "192.0.2.2:5,192.0.2.1", "::1,::2,::3"}) {
    EXPECT_THROW(Route::parse(text, 1234), Error) << text;
  }
}

TEST(Policy, EachChoosesByItsOwnMeasure) {
  const Candidate paths[] = {{.in_flight = 3}, {1, 90us}, {2, 40us}, {1, 50us}};
  EXPECT_EQ(choose_path(Policy::kRoundRobin, paths, 7), 3U);
  EXPECT_EQ(choose_path(Policy::kRoundRobin, paths, 8), 0U);
  EXPECT_EQ(choose_path(Policy::kMinInflight, paths, 7), 1U);
  EXPECT_EQ(choose_path(Policy::kMinLatency, paths, 7), 2U);
}

constexpr Heartbeat kTiming{200ms, 1s};

int silent_ticks_until_failure(bool peer_is_heard) {
  HeartbeatMonitor pulse;
  EXPECT_EQ(pulse.tick({}, kTiming, true), HeartbeatMonitor::Step::kSendHeartbeat);
  int ticks = 1;
  // A long stop of our own between ticks must not count.
  while (pulse.tick(Instant{ticks * 1h}, kTiming, peer_is_heard) == HeartbeatMonitor::Step::kWait)
    ++ticks;
  return ticks;
}

TEST(HeartbeatMonitor, APathFailsAfterTheTimeoutIfAnotherIsHeardAndOtherwiseFourTimesLater) {
  EXPECT_EQ(silent_ticks_until_failure(true), 5);
  EXPECT_EQ(silent_ticks_until_failure(false), 20);
}

TEST(HeartbeatMonitor, AnythingHeardKeepsAPathAlive) {
  HeartbeatMonitor pulse;
  for (int tick = 0; tick < 100; ++tick) {
    if (tick % 5 == 0) pulse.hear();
    ASSERT_NE(pulse.tick({}, kTiming, true), HeartbeatMonitor::Step::kFail);
  }
}

TEST(HeartbeatMonitor, LatencyIsSmoothedAndIgnoresAnswersThatWereNotAskedFor) {
  HeartbeatMonitor pulse;
  pulse.hear_answer(Instant{5s});
  EXPECT_FALSE(pulse.latency());
  ASSERT_EQ(pulse.tick(Instant{6s}, kTiming, true), HeartbeatMonitor::Step::kSendHeartbeat);
  pulse.hear_answer(Instant{6s + 100us});
  EXPECT_EQ(pulse.latency(), 100us);
  ASSERT_EQ(pulse.tick(Instant{7s}, kTiming, true), HeartbeatMonitor::Step::kSendHeartbeat);
  pulse.hear_answer(Instant{7s + 500us});
  EXPECT_EQ(pulse.latency(), 200us);
}

TEST(SpinBudget, RestsAfterSeveralLostTimeSlicesButNotAfterOneLongStall) {
  SpinBudget spinner{200us};
  spinner.on_empty_round(Instant{1s}, Instant{2s});
  EXPECT_EQ(spinner.allowance(Instant{2s}), 200us);
  for (Instant now{3s}; now < Instant{3s + 6ms}; now += 2ms) spinner.on_empty_round(now, now + 2ms);
  EXPECT_EQ(spinner.allowance(Instant{3s + 10ms}), 0us);
  EXPECT_EQ(spinner.allowance(Instant{4s}), 200us);
}

}  // namespace
}  // namespace softhca::rtrs
