#include "core/lossy/silence_judge.hpp"

#include <gtest/gtest.h>

namespace softhca::transport {
namespace {

using enum SilenceJudge::Verdict;

constexpr Instant kExpiry{1h};
constexpr Duration kTimeout = 60ms;

TEST(SilenceJudge, WithBothEndsKeepingUpSilenceIsLoss) {
  SilenceJudge judge;
  EXPECT_EQ(judge.judge({}, kExpiry, kTimeout), kLost);
  EXPECT_FALSE(judge.take_excuse({}));
}

TEST(SilenceJudge, OnlyWhatArrivedBeforeTheTimeoutIsWaitedFor) {
  SilenceJudge judge;
  EXPECT_EQ(judge.judge({.read_until = kExpiry - 1us}, kExpiry, kTimeout), kUndecided);
  EXPECT_EQ(judge.judge({.read_until = kExpiry}, kExpiry + 1s, kTimeout), kLost);
  judge.restart();
  EXPECT_EQ(judge.judge({.read_until = kExpiry}, kExpiry + 2s, kTimeout), kUndecided);
}

TEST(SilenceJudge, OnlyARecentLagThatIsLongBesideTheTimeoutExplainsIt) {
  const auto verdict = [](Duration lag, Duration age) {
    return SilenceJudge{}.judge({.peer_lag = lag, .peer_lag_heard_at = kExpiry - age}, kExpiry,
                                kTimeout);
  };
  EXPECT_EQ(verdict(30ms, 10ms), kPeerIsBehind);
  EXPECT_EQ(verdict(10ms, 10ms), kLost);
  EXPECT_EQ(verdict(30ms, 61ms), kLost);
  EXPECT_EQ(verdict(1h, 1s), kLost);
}

TEST(SilenceJudge, AnOverflowSinceConnectingPaysForOneRepair) {
  SilenceJudge judge{{.overflows = 4}};
  EXPECT_FALSE(judge.take_excuse({.overflows = 4}));
  EXPECT_TRUE(judge.take_excuse({.overflows = 9}));
  EXPECT_FALSE(judge.take_excuse({.overflows = 9}));
}

}  // namespace
}  // namespace softhca::transport
