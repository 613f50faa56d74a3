// The edges of --hostile that are too small for a program in examples/bugs.
#include <sys/mman.h>

#include "scene.hpp"

namespace softhca::test {
namespace {

/// Runs `body` with one choice: that this completion races with the arming, which waits for 400 ms.
void run_with_arm_race(int completion, void (*body)(Endpoint&)) {
  const std::string subject = "'completion " + std::to_string(completion) + " of CQ #";
  const std::string replay =
      "version = 1\n[options]\nhostile = true\n"
      "[[choices]]\nsource = 'arm-race'\ndelay = '400ms'\nsubjects = [" +
      subject + "1', " + subject + "2']\n";
  const Descriptor file{memfd_create("replay", 0)};
  ASSERT_EQ(write(file.get(), replay.data(), replay.size()), std::ssize(replay));
  const Variables variables{{"SOFTHCA_HOSTILE", "1"},
                            {"SOFTHCA_REPLAY", "/proc/self/fd/" + std::to_string(file.get())}};
  run_scene(variables, [&] {
    const Device device;
    const CompletionChannel channel{device};
    Endpoint a{device, {.channel = channel.get()}};
    a.connect(a.address());
    // The first poll after a QP is modified hides nothing.
    ASSERT_FALSE(a.send_cq.poll());
    body(a);
  });
}

// Otherwise the next of several requests in flight would raise the event that the first has lost.
TEST(ArmRace, TheArmingWaitsForCompletionsThatFollowTheFirst) {
  run_with_arm_race(1, [](Endpoint& a) {
    a.post(Write{a.buffer.sge(0, 8), a.buffer.remote(64)});
    ASSERT_FALSE(a.send_cq.poll());

    const auto start = Clock::now();
    a.send_cq.arm();
    EXPECT_GE(Clock::now() - start, std::chrono::milliseconds{100});
    a.send_cq.next();
  });
}

TEST(ArmRace, APollRunsDryBeforeTheChosenCompletionThoughOthersCameWithIt) {
  run_with_arm_race(3, [](Endpoint& a) {
    for (int count = 0; count < 4; ++count) a.post(Write{a.buffer.sge(0, 8), a.buffer.remote(64)});
    // This gives the writes the time to complete.
    EXPECT_TRUE(a.receive_cq.stays_empty());
    a.send_cq.next();
    a.send_cq.next();
    ASSERT_FALSE(a.send_cq.poll());
    a.send_cq.next();
    a.send_cq.next();
  });
}

}  // namespace
}  // namespace softhca::test
