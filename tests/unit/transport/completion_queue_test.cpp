#include "unit/transport/testbed.hpp"

namespace softhca::transport::testing {
namespace {

struct DeafListener : Listener {
  void on_async_event(ibv_event_type /*type*/) override {}
};

TEST(CompletionQueue, ACompletionThatAnOverrunLosesGivesItsSlotBack) {
  Testbed net{{}};
  DeafListener listener;
  CompletionQueue queue{1, false, listener};
  Occupancy shared_receives{.slots = 3};
  for (int i = 0; i < 3; ++i) {
    queue.next() = {.queue = &shared_receives, .slots = 1};
    net.a.host.shard().publish(queue, queue.next(), false);
  }
  EXPECT_TRUE(queue.is_overrun());
  EXPECT_EQ(shared_receives.slots, 1U);
}

}  // namespace
}  // namespace softhca::transport::testing
