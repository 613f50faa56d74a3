// Each algorithm against figures worked out from its published rules.
#include <gtest/gtest.h>

#include "core/lossy/congestion/dcqcn.hpp"
#include "core/lossy/congestion/engine.hpp"
#include "core/lossy/congestion/ldcp.hpp"
#include "core/lossy/congestion/swift.hpp"

namespace softhca::congestion {
namespace {

constexpr Instant kStart{1s};

class Published : public testing::Test {
 protected:
  Parameters parameters = Parameters::for_hardware(40e9);
};

using DcqcnTest = Published;

TEST_F(DcqcnTest, ItImposesNoRateUntilACnpHalvesIt) {
  DcqcnRate rate{parameters};
  EXPECT_EQ(rate.on_sent(kStart, 1000), kStart);
  EXPECT_FALSE(rate.is_limited());
  rate.on_cnp(kStart);
  EXPECT_EQ(rate.current(), 20e9);
  EXPECT_EQ(rate.target(), 40e9);
}

TEST_F(DcqcnTest, ItRecoversHalfWayForFourPeriodsAndThenProbesAdditively) {
  DcqcnRate rate{parameters};
  rate.on_cnp(kStart);
  rate.on_cnp(kStart + 50us);
  const Instant cut = kStart + 50us;
  rate.advance(cut + 54us);
  EXPECT_EQ(rate.current(), 10e9);
  rate.advance(cut + 55us);
  EXPECT_EQ(rate.current(), 15e9);
  rate.advance(cut + 4 * 55us);
  EXPECT_EQ(rate.current(), 19.375e9);
  EXPECT_EQ(rate.target(), 20e9);
  rate.advance(cut + 7 * 55us);
  EXPECT_EQ(rate.target(), 20.12e9);
}

TEST_F(DcqcnTest, AQuietSpellMakesTheNextCutGentler) {
  DcqcnRate rate{parameters};
  rate.on_cnp(kStart);
  rate.on_cnp(kStart + 50us);
  const Instant later = kStart + 50us + 100 * 55us;
  rate.advance(later);
  const double alpha = std::pow(255.0 / 256, 100);
  const double before = rate.current();
  EXPECT_DOUBLE_EQ(rate.alpha(), alpha);
  rate.on_cnp(later);
  EXPECT_DOUBLE_EQ(rate.current(), before * (1 - alpha / 2));
  EXPECT_DOUBLE_EQ(rate.alpha(), alpha * 255 / 256 + 1.0 / 256);
}

TEST_F(DcqcnTest, HyperIncreaseNeedsBothTheTimerAndTheByteCounter) {
  DcqcnRate rate{parameters};
  for (int i = 0; i < 3; ++i) rate.on_cnp(kStart + i * 50us);
  const Instant later = kStart + 100us + 7 * 55us;
  for (int i = 0; i < 5; ++i) rate.on_sent(later, 10'000'000);
  EXPECT_EQ(rate.target(), 10e9 + (3 + 5) * 40e6);
  rate.on_sent(later, 10'000'000);
  rate.on_sent(later, 10'000'000);
  EXPECT_EQ(rate.target(), 10e9 + (3 + 5) * 40e6 + (1 + 2) * 200e6);
}

TEST_F(DcqcnTest, CnpsWithinOneIntervalMakeOneMoreCutAtItsEnd) {
  DcqcnRate rate{parameters};
  for (int i = 0; i < 40; ++i) rate.on_cnp(kStart + i * 1us);
  EXPECT_EQ(rate.current(), 20e9);
  rate.advance(kStart + 50us);
  EXPECT_EQ(rate.current(), 10e9);
}

TEST_F(DcqcnTest, TheRateHasAFloorAndInTheEndIsLifted) {
  DcqcnRate rate{parameters};
  for (int i = 0; i < 100; ++i) rate.on_cnp(kStart + i * 50us);
  EXPECT_EQ(rate.current(), parameters.dcqcn_min_rate);
  rate.advance(kStart + 24h);
  EXPECT_FALSE(rate.is_limited());
}

TEST_F(DcqcnTest, UnderDipOnlyQueuePairsToOneDestinationShareARate) {
  Engine engine{parameters};
  const auto make = [&](Algorithm algorithm, std::uint32_t address) {
    return engine.make_controller(algorithm, Gid::from_ipv4(address), 1024, 1000);
  };
  auto first = make(Algorithm::kDip, 1);
  auto second = make(Algorithm::kDip, 1);
  first->on_cnp(kStart);
  EXPECT_EQ(second->rate(), 20e9);
  EXPECT_EQ(make(Algorithm::kDip, 2)->rate(), 0);
  EXPECT_EQ(make(Algorithm::kDcqcn, 1)->rate(), 0);

  const Instant after_first = first->on_sent(kStart, 5000);
  EXPECT_EQ(second->on_sent(kStart, 5000), after_first + 2us);
  first.reset();
  second.reset();
  EXPECT_EQ(make(Algorithm::kDip, 1)->rate(), 0);
}

using LdcpTest = Published;

TEST_F(LdcpTest, AnAcknowledgementAddsAlphaOverTheWindowAndAMarkTakesBeta) {
  Ldcp ldcp{parameters, {10, 100}};
  ldcp.on_acknowledged(5, false);
  EXPECT_EQ(ldcp.window(), 10.5);
  ldcp.on_acknowledged(1, true);
  EXPECT_EQ(ldcp.window(), 10);
}

TEST_F(LdcpTest, BelowOnePacketItHalvesDownToGammaAndPaces) {
  Ldcp ldcp{parameters, {1, 100}};
  ldcp.on_round_trip(kStart, 10us);
  for (const double expected : {0.5, 0.25, 0.125, 0.125}) {
    ldcp.on_acknowledged(1, true);
    EXPECT_EQ(ldcp.window(), expected);
  }
  ASSERT_TRUE(ldcp.is_paced());
  EXPECT_EQ(ldcp.on_sent(kStart, 1000), kStart + 80us);
  ldcp.on_acknowledged(1, false);
  EXPECT_EQ(ldcp.window(), 0.25);
}

TEST_F(LdcpTest, CnpsCountOnlyWhileThePeerHasEchoedNoMark) {
  Ldcp ldcp{parameters, {10, 100}};
  ldcp.on_cnp(kStart);
  EXPECT_EQ(ldcp.window(), 9.5);
  ldcp.on_acknowledged(1, true);
  ldcp.on_cnp(kStart);
  EXPECT_EQ(ldcp.window(), 9);
}

using SwiftTest = Published;

TEST_F(SwiftTest, AboveTheTargetItShrinksInProportionOnceARoundTrip) {
  Swift swift{parameters, {200, 1000}};
  swift.on_round_trip(kStart, 50us);
  swift.on_acknowledged(1, false);
  EXPECT_DOUBLE_EQ(swift.window(), 200 * (1 - 0.8 * 25 / 50));
  swift.on_round_trip(kStart + 49us, 50us);
  EXPECT_DOUBLE_EQ(swift.window(), 120);
  swift.on_round_trip(kStart + 1ms, 900us);
  EXPECT_DOUBLE_EQ(swift.window(), 60);
}

TEST_F(SwiftTest, BelowTheTargetItGrowsByOnePacketARoundTrip) {
  Swift swift{parameters, {200, 1000}};
  swift.on_round_trip(kStart, 24us);
  swift.on_acknowledged(200, false);
  EXPECT_EQ(swift.window(), 201);
}

TEST_F(SwiftTest, TheTargetRisesAsTheWindowFalls) {
  EXPECT_EQ((Swift{parameters, {100, 1000}}.target()), 25us);
  // 100 us times (1 - 0.1) / (sqrt(10) - 0.1).
  EXPECT_EQ((Swift{parameters, {1, 1000}}.target()), 25us + 29389ns);
}

TEST_F(SwiftTest, LossHalvesItOnceAWindowAndRepeatedTimeoutsResetIt) {
  Swift swift{parameters, {100, 1000}};
  swift.on_loss({1, 100});
  swift.on_loss({1, 100});
  EXPECT_EQ(swift.window(), 50);
  swift.on_loss({50, 50, 3});
  EXPECT_EQ(swift.window(), parameters.swift_min_window);
  EXPECT_TRUE(swift.is_paced());
}

class LossWindowTest : public testing::Test {
 protected:
  void measure(Duration time, int count) {
    for (int i = 0; i < count; ++i) window.on_round_trip(time);
  }

  Parameters parameters;
  LossWindow window{parameters, {100, 1000}};
};

TEST_F(LossWindowTest, ItDoublesUntilAQueueShows) {
  measure(20us, 3);
  window.on_acknowledged(100);
  EXPECT_EQ(window.packets(), 200U);
  measure(1ms, 1);
  window.on_acknowledged(200);
  EXPECT_EQ(window.packets(), 201U);
}

TEST_F(LossWindowTest, BehindAQueueASmallWindowGrowsMoreSlowly) {
  LossWindow small{parameters, {16, 1000}};
  for (const Duration time : {20us, 1000us, 1000us, 1000us}) small.on_round_trip(time);
  small.on_acknowledged(5 * 16);
  EXPECT_EQ(small.packets(), 16U);
  small.on_acknowledged(16);
  EXPECT_EQ(small.packets(), 17U);
}

TEST_F(LossWindowTest, ALossWithAQueueHalvesItOnceAWindow) {
  measure(20us, 1);
  measure(1ms, 3);
  window.on_loss({1, 100});
  window.on_loss({1, 100});
  EXPECT_EQ(window.packets(), 50U);
}

TEST_F(LossWindowTest, RareLossesWithNoLastingQueueAreNoise) {
  measure(5ms, 2);
  measure(20us, 1);
  for (int i = 0; i < 1000; ++i) {
    window.on_acknowledged(99);
    window.on_loss({1, window.packets()});
  }
  EXPECT_EQ(window.packets(), 1000U);
}

TEST_F(LossWindowTest, FrequentLossesAreCongestionEvenWithNoQueue) {
  measure(20us, 3);
  for (int i = 0; i < 1000; ++i) {
    window.on_acknowledged(19);
    window.on_loss({1, window.packets()});
  }
  EXPECT_LT(window.packets(), 10U);
}

}  // namespace
}  // namespace softhca::congestion
