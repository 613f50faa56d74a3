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
  PostLimit shared_receives{.end = 10};
  for (int i = 0; i < 3; ++i) {
    queue.next() = {.queue = &shared_receives, .slots = 1};
    net.a.host.shard().commit(queue, false);
  }
  EXPECT_TRUE(queue.is_overrun());
  EXPECT_EQ(shared_receives.end, 12U);
}

TEST(CompletionQueue, HoldsExactlyItsCapacityWhereverItsOldestEntryLies) {
  Testbed net{{}};
  DeafListener listener;
  PostLimit work_queue;
  for (std::uint64_t start = 0; start < 20; ++start) {
    CompletionQueue queue{7, false, listener};
    const auto add = [&](std::uint64_t id) {
      queue.next() = {.wc = {.wr_id = id}, .queue = &work_queue};
      if (!queue.commit_quietly()) net.a.host.shard().commit(queue, false);
    };
    for (std::uint64_t id = 0; id < start; ++id) {
      add(id);
      queue.pop();
    }
    for (std::uint64_t id = 0; id < 7; ++id) add(id);
    EXPECT_EQ(queue.size(), 7U);
    EXPECT_FALSE(queue.is_overrun());
    add(7);
    EXPECT_TRUE(queue.is_overrun());
    ASSERT_TRUE(queue.resize(15));
    for (std::uint64_t id = 0; id < 7; ++id) EXPECT_EQ(queue.pop().wc.wr_id, id);
    EXPECT_TRUE(queue.empty());
  }
}

}  // namespace
}  // namespace softhca::transport::testing
