#include "core/transport/ring/copy_chooser.hpp"

#include <gtest/gtest.h>

namespace softhca::transport {
namespace {

/// The share of 40,000 runs that are streamed, when each way takes the given time.
double streamed_share(CopyChooser& chooser, Duration cached, Duration streaming,
                      int runs = 40'000) {
  static struct : Clock {
    Instant now() const override { return time; }
    Instant time{};
  } clock;
  int streamed = 0;
  for (int run = 0; run < runs; ++run) {
    streamed += chooser.streams() ? 1 : 0;
    clock.time += chooser.streams() ? streaming : cached;
    chooser.on_run(32 * 1024, clock);
  }
  return static_cast<double>(streamed) / runs;
}

TEST(CopyChooser, FollowsWhicheverWayIsFaster) {
  CopyChooser chooser;
  EXPECT_LT(streamed_share(chooser, 2us, 4us), 0.05);
  EXPECT_GT(streamed_share(chooser, 8us, 4us), 0.75);
  EXPECT_LT(streamed_share(chooser, 2us, 4us), 0.25);
}

TEST(CopyChooser, SeldomTriesStreamingWhileOrdinaryStoresKeepTheirSpeed) {
  CopyChooser chooser;
  streamed_share(chooser, 2us, 4us);
  EXPECT_LT(streamed_share(chooser, 2us, 4us), 0.005);
}

TEST(CopyChooser, IsNotMisledByThePageFaultsOfANewRing) {
  constexpr int kRunsThatFault = 160;
  CopyChooser chooser;
  streamed_share(chooser, 30us, 4us, kRunsThatFault);
  EXPECT_LT(streamed_share(chooser, 2us, 4us), 0.01);
}

TEST(CopyChooser, KeepsToTheCacheWhenTheGainIsSmall) {
  CopyChooser chooser;
  EXPECT_LT(streamed_share(chooser, 4400ns, 4us), 0.05);
}

}  // namespace
}  // namespace softhca::transport
