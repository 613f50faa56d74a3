#include "core/lossy/send_window.hpp"

#include <gtest/gtest.h>

#include "core/lossy/congestion/engine.hpp"

namespace softhca::transport {
namespace {

/// One that waits for a link which others have filled.
class WaitingWindow : public testing::Test {
 protected:
  static constexpr Instant kNow{1h};

  LinkAccount account{.capacity = 8192, .bytes_in_flight = 8192};
  congestion::Engine engine{congestion::Parameters::for_hardware(40e9)};
  std::unique_ptr<congestion::Controller> controller =
      engine.make_controller(Algorithm::kDcqcn, {}, 1024, 8);
  SendWindow window{account, 1024, *controller};
};

TEST_F(WaitingWindow, TakesTheBufferFromSilentPeersButNotFromBusyOnes) {
  window.reclaim_if_stuck({.own_lag = 1s}, kNow);
  window.reclaim_if_stuck({.peer_lag = 1s, .peer_lag_heard_at = kNow}, kNow);
  EXPECT_FALSE(window.link_has_room(1));
  window.reclaim_if_stuck({}, kNow);
  EXPECT_TRUE(window.link_has_room(1));
}

TEST_F(WaitingWindow, ChecksSeldomDuringALongWait) {
  int checks = 0;
  for (Duration waited{}; waited < 10s; waited += window.time_to_next_check(), ++checks) {
    ++account.repayments;
    window.reclaim_if_stuck({}, kNow + waited);
  }
  EXPECT_LT(checks, 20);
  EXPECT_FALSE(window.link_has_room(1));
}

}  // namespace
}  // namespace softhca::transport
