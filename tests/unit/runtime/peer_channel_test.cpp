#include <numeric>

#include <gmock/gmock.h>

#include "os/clock.hpp"
#include "os/random.hpp"
#include "runtime/directory/rpc.hpp"

namespace softhca::runtime {
namespace {

/// A process that reads its frames only when told to.
struct SlowProcess {
  explicit SlowProcess(const Settings& settings) : directory{settings, loop} {
    EXPECT_TRUE(loop.open());
    block = directory.claim_block().value();
  }
  void serve() { loop.wait(now()); }

  EventLoop loop;
  Directory directory;
  adapter::Block block = 0;
};

class PeerChannels : public testing::Test {
 protected:
  template <typename Condition>
  void serve_until(Condition is_done) {
    while (!is_done()) {
      sender.serve();
      receiver->serve();
    }
  }

  /// Numbers its frames from 0, and returns how many were taken.
  std::uint32_t send_until_refused(Topic topic) {
    std::uint32_t sent = 0;
    while (sender.directory.send(receiver->block, topic, bytes_of(sent))) ++sent;
    return sent;
  }

  void collect(Topic topic, std::vector<std::uint32_t>& numbers) {
    receiver->directory.on_frame(topic, [&](const Directory::Frame& frame) {
      numbers.push_back(load_unaligned<std::uint32_t>(frame.body.data()));
    });
  }

  Settings settings{.fabric = "channel-test-" + std::to_string(random_number())};
  SlowProcess sender{settings};
  std::optional<SlowProcess> receiver{settings};
};

TEST_F(PeerChannels, EveryFrameThatWasTakenArrivesInOrder) {
  std::vector<std::uint32_t> received;
  collect(Topic::kCmEnvelope, received);
  std::vector<std::uint32_t> expected(send_until_refused(Topic::kCmEnvelope));
  std::iota(expected.begin(), expected.end(), 0);

  serve_until([&] { return received.size() == expected.size(); });
  EXPECT_EQ(received, expected);
}

TEST_F(PeerChannels, EachTopicHasALimitOfItsOwn) {
  // This fills the socket too.
  EXPECT_GT(send_until_refused(Topic::kForwardedPacket), 1024U);
  EXPECT_EQ(send_until_refused(Topic::kCmEnvelope), 65'536U);
  EXPECT_EQ(send_until_refused(Topic::kEnd), 1024U);

  std::vector<std::uint32_t> received;
  collect(Topic::kEnd, received);
  serve_until([&] { return received.size() == 1024; });
}

TEST_F(PeerChannels, OneSocketCarriesBothDirections) {
  Directory::Channel accepted;
  receiver->directory.on_frame(Topic::kCall, [&](const auto& frame) { accepted = frame.sender; });
  ASSERT_TRUE(sender.directory.send(receiver->block, Topic::kCall));
  serve_until([&] { return accepted != nullptr; });
  EXPECT_EQ(receiver->directory.reach(sender.block).value(), accepted);
}

TEST_F(PeerChannels, ACallToAProcessThatDiesIsAnsweredWithNothing) {
  std::vector<adapter::Block> gone;
  Rpc rpc{sender.directory,
          {.on_caller_gone = [](const PeerChannel&) {},
           .on_callee_gone = [&](adapter::Block block) { gone.push_back(block); }}};
  std::vector<bool> answers;
  const adapter::Block callee = receiver->block;
  ASSERT_TRUE(rpc.call(callee, {1}, [&](auto answer) { answers.push_back(answer.has_value()); }));

  receiver.reset();
  while (gone.empty()) sender.serve();
  EXPECT_THAT(answers, testing::ElementsAre(false));
  EXPECT_THAT(gone, testing::ElementsAre(callee));
  EXPECT_FALSE(rpc.call(callee, {1}, [](auto) { ADD_FAILURE(); }));
}

}  // namespace
}  // namespace softhca::runtime
