// The rules by which a shard's pollers and the progress thread stay out of each other's way.
#include <gtest/gtest.h>

#include "core/progress/idleness.hpp"
#include "core/progress/ping_pong_detector.hpp"
#include "core/progress/poll_activity.hpp"
#include "core/progress/progress_machine.hpp"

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

TEST(PollActivity, AWaiterIsExpectedBackUntilTheProgramFallsSilentOrLeaves) {
  PollActivity activity;
  const int waiter = 0;
  const int other = 0;
  activity.on_wait(&waiter);
  activity.update(kStart);
  EXPECT_TRUE(activity.is_polled());
  EXPECT_TRUE(activity.expects_back(&waiter));
  EXPECT_FALSE(activity.expects_back(&other));
  activity.update(kStart + kTick);
  EXPECT_FALSE(activity.is_polled());
  EXPECT_FALSE(activity.expects_back(&waiter));

  activity.on_wait(&waiter);
  activity.on_leaving();
  activity.update(kStart + 2 * kTick);
  EXPECT_FALSE(activity.is_polled());
  EXPECT_FALSE(activity.expects_back(&waiter));
}

TEST(PollActivity, AThreadThatPollsInVainTakesTheShardFromAWaiterUntilItLeaves) {
  PollActivity activity;
  const int waiter = 0;
  const int poller = 0;
  activity.on_wait(&waiter);
  EXPECT_FALSE(activity.has_poller_but(&waiter));
  activity.on_idle_polls(&poller);
  EXPECT_TRUE(activity.has_poller_but(&waiter));
  EXPECT_FALSE(activity.has_poller_but(&poller));
  EXPECT_FALSE(activity.expects_back(&waiter));
  activity.on_leaving();
  EXPECT_FALSE(activity.has_poller_but(&waiter));
}

struct Progress : testing::Test {
  using State = ProgressMachine::State;

  State step(const ProgressMachine::Findings& found = {}) {
    machine.advance(found, time);
    return machine.state();
  }
  /// Finds nothing once a microsecond, and returns for how long the thread spins.
  Duration spin() {
    const Instant start = time;
    while (step() == State::kSpinning) time += 1us;
    return time - start;
  }
  void take_packet_after(Duration gap) {
    time += gap;
    step({.has_moved = true});
  }

  ProgressMachine machine;
  Instant time = kStart;
};

TEST_F(Progress, AThreadLooksTwiceBeforeItParksAndSettlesAgainAfterWaking) {
  EXPECT_TRUE(machine.asks_for_doorbells());
  EXPECT_EQ(step(), State::kParking);
  EXPECT_TRUE(machine.asks_for_doorbells());
  EXPECT_EQ(step(), State::kParked);
  EXPECT_TRUE(machine.sleeps());
  EXPECT_EQ(step(), State::kSettling);
}

TEST_F(Progress, WhateverEitherLookFindsKeepsTheThreadFromParking) {
  for (const int quiet_looks : {0, 1}) {
    const auto state_after = [&](const ProgressMachine::Findings& found) {
      machine = {};
      if (quiet_looks == 1) step();
      return step(found);
    };
    EXPECT_EQ(state_after({.has_moved = true}), State::kSettling);
    EXPECT_EQ(state_after({.is_program_active = true}), State::kTicking);
    EXPECT_EQ(state_after({.needs_tick = true}), State::kTicking);
  }
}

TEST_F(Progress, AThreadSpinsOnlyAsLongAsPacketsComeCloseTogether) {
  take_packet_after(1s);
  EXPECT_EQ(spin(), 0us);
  take_packet_after(150us);
  EXPECT_EQ(spin(), 100us);
  take_packet_after(1ms);
  EXPECT_EQ(spin(), 0us);
}

TEST_F(Progress, AThreadWhoseSpinsHoldUpTheSenderSpinsLessAndLessOften) {
  take_packet_after(1s);
  const auto spins_in = [&](int packets) {
    int spins = 0;
    for (int packet = 0; packet < packets; ++packet) {
      take_packet_after(30us);
      spins += spin() != 0us ? 1 : 0;
    }
    return spins;
  };
  EXPECT_EQ(spins_in(2), 2);
  EXPECT_LE(spins_in(1000), 12);

  while (machine.state() != State::kSpinning) take_packet_after(30us);
  step();
  take_packet_after(5us);
  EXPECT_EQ(spin(), 100us);
  EXPECT_EQ(spins_in(1), 1);
}

TEST_F(Progress, AThreadNeverSpinsBesideAnActiveProgram) {
  take_packet_after(1s);
  take_packet_after(10us);
  EXPECT_EQ(step({.is_program_active = true}), State::kSettling);
  EXPECT_EQ(step({.has_moved = true, .is_program_active = true}), State::kSettling);
}

TEST_F(Progress, AWaitSpinsOnlyIfPacketsEndedTheLastOneQuickly) {
  take_packet_after(1s);
  take_packet_after(10us);
  for (const Duration expected : {100us, 0us}) {
    time += 1ms;
    machine.begin_wait(time);
    EXPECT_EQ(spin(), expected);
  }
}

}  // namespace
}  // namespace softhca::progress
