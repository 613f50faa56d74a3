// The rules by which a shard's pollers and the progress thread stay out of each other's way.
#include <gtest/gtest.h>

#include "core/progress/idleness.hpp"
#include "core/progress/ping_pong_detector.hpp"
#include "core/progress/poll_activity.hpp"

namespace softhca::progress {
namespace {

std::uint32_t turns_skipped(Backoff& backoff) {
  std::uint32_t turns = 0;
  while (!backoff.should_try()) ++turns;
  return turns;
}

TEST(Backoff, ForgivesOneMissAndThenDoublesUpToALimit) {
  Backoff backoff;
  for (const std::uint32_t expected : {0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 256}) {
    backoff.on_outcome(false);
    EXPECT_EQ(turns_skipped(backoff), expected);
  }
}

TEST(Backoff, StartsAfreshAfterAWaitThatPaid) {
  Backoff backoff;
  for (int miss = 0; miss < 5; ++miss) backoff.on_outcome(false);
  backoff.on_outcome(true);
  EXPECT_EQ(turns_skipped(backoff), 0U);
  backoff.on_outcome(false);
  EXPECT_EQ(turns_skipped(backoff), 0U);
}

TEST(PingPongDetector, AwaitsNoAnswerInAOneWayStream) {
  PingPongDetector detector;
  detector.on_write_posted(1);
  detector.on_write_posted(1);
  EXPECT_FALSE(detector.awaits_answer(1));
}

TEST(PingPongDetector, AwaitsAnAnswerToAWriteThatAnsweredOne) {
  PingPongDetector detector;
  detector.on_write_posted(1);
  EXPECT_TRUE(detector.awaits_answer(1));
  EXPECT_FALSE(detector.awaits_answer(2));
}

TEST(PingPongDetector, LingersOnceForEachAnswer) {
  PingPongDetector detector;
  detector.on_write_posted(1);
  EXPECT_TRUE(detector.should_linger());
  EXPECT_FALSE(detector.awaits_answer(1));
}

TEST(PingPongDetector, SitsATurnOutAfterLingeringTwiceInVain) {
  PingPongDetector detector;
  detector.on_linger_end(false);
  detector.on_linger_end(false);
  EXPECT_FALSE(detector.should_linger());
  EXPECT_TRUE(detector.should_linger());
}

constexpr Instant kStart = Instant{} + 1h;

/// Polls in vain once a microsecond, and returns the most that the thread is told to do.
std::optional<Idleness::Action> poll_in_vain(Idleness& idleness, Instant& time, int polls) {
  std::optional<Idleness::Action> most;
  for (int turn = 0; turn < polls; ++turn) {
    time += 1us;
    if (idleness.on_empty_poll()) most = std::max(most, std::optional{idleness.action(time)});
  }
  return most;
}

TEST(Idleness, AThreadThatKeepsFindingNothingHelpsAndThenGivesWay) {
  Idleness idleness;
  Instant time = kStart;
  EXPECT_EQ(poll_in_vain(idleness, time, 32), Idleness::Action::kHelp);
  EXPECT_EQ(poll_in_vain(idleness, time, 32), Idleness::Action::kGiveWay);
}

TEST(Idleness, AThreadThatGetsCompletionsFromAnotherQueueNeverGivesWay) {
  Idleness idleness;
  Instant time = kStart;
  for (int round = 0; round < 1000; ++round) {
    EXPECT_LE(poll_in_vain(idleness, time, 40), Idleness::Action::kHelp);
    idleness.on_completion();
  }
}

void poll(PollActivity& activity, int times) {
  for (int turn = 0; turn < times; ++turn) activity.on_poll();
}

TEST(PollActivity, AFewPollsBetweenSleepsAreNotPolling) {
  PollActivity activity;
  poll(activity, 100);
  activity.on_leaving();
  poll(activity, 2);
  activity.update(kStart);
  EXPECT_TRUE(activity.is_active());
  EXPECT_FALSE(activity.is_polled());
}

TEST(PollActivity, APollerThatFallsSilentLosesTheShardWithinATick) {
  PollActivity activity;
  poll(activity, 100);
  activity.update(kStart);
  EXPECT_TRUE(activity.has_just_polled());
  activity.update(kStart + kTick / 4);
  EXPECT_TRUE(activity.is_polled());
  EXPECT_FALSE(activity.has_just_polled());
  activity.update(kStart + kTick);
  EXPECT_FALSE(activity.is_polled());
  EXPECT_FALSE(activity.is_active());
}

TEST(PollActivity, APollerThatOnlyPostsKeepsTheShardForTenTicks) {
  PollActivity activity;
  poll(activity, 100);
  for (int tick = 0; tick <= 10; ++tick) {
    activity.on_post();
    activity.update(kStart + tick * kTick);
    EXPECT_EQ(activity.is_polled(), tick < 10);
  }
}

}  // namespace
}  // namespace softhca::progress
