#include "core/device/bring_up.hpp"

#include <gtest/gtest.h>

#include "core/device/command_slots.hpp"

namespace softhca::adapter {
namespace {

/// An adapter with two ports, whose command at `failing`, counted from 1, gets no answer.
struct Bench {
  Result<std::uint32_t> issue(const SystemCommand& command) {
    if (++count == failing) return refuse(EBUSY, refusal::CommandTimeout{command.code.name});
    const auto reply = system.run(command);
    trace += std::string{command.code.name} + (reply ? " " : "! ");
    return reply;
  }

  int failing = 0;
  int count = 0;
  std::string trace;
  SystemState system{2, bit_of(Algorithm::kDcqcn)};
  BringUp driver{Algorithm::kDcqcn, [this](const auto& command) { return issue(command); }};
};

TEST(BringUp, GoesDownInReverse) {
  Bench bench;
  ASSERT_TRUE(bench.driver.up());
  EXPECT_EQ(
      std::exchange(bench.trace, {}),
      "QUERY_FW QUERY_DEV_LIM QUERY_FUNC QUERY_CC INIT_HCA NOP CONF_SPECIAL_QP INIT_IB INIT_IB ");
  bench.driver.down();
  EXPECT_EQ(bench.trace, "CLOSE_IB CLOSE_IB CONF_SPECIAL_QP CLOSE_HCA ");
  EXPECT_TRUE(bench.system.is_off());
}

TEST(BringUp, AFailureAtAnyStepLeavesTheAdapterAsItWas) {
  for (int failing = 1; failing <= 9; ++failing) {
    Bench bench{.failing = failing};
    EXPECT_EQ(bench.driver.up().error().error, EBUSY);
    EXPECT_TRUE(bench.system.is_off()) << bench.trace;
    EXPECT_TRUE(bench.driver.up());
    EXPECT_EQ(bench.trace.find('!'), std::string::npos) << bench.trace;
  }
}

TEST(BringUp, StopsBeforeItChangesAnythingIfTheAlgorithmIsNotOnOffer) {
  Bench bench{.system{2, bit_of(Algorithm::kSwift)}};
  EXPECT_EQ(bench.driver.up().error().error, EOPNOTSUPP);
  EXPECT_EQ(bench.trace, "QUERY_FW QUERY_DEV_LIM QUERY_FUNC QUERY_CC ");
}

TEST(BringUp, TheFirmwareRefusesCommandsOutOfOrder) {
  SystemState system{1, 1};
  EXPECT_EQ(system.run({SystemCommand::kConfigureSpecialQp, 1}).error().error, ENXIO);
  ASSERT_TRUE(system.run({SystemCommand::kInitialise}));
  EXPECT_FALSE(system.run({SystemCommand::kInitialisePort, 1}));
  ASSERT_TRUE(system.run({SystemCommand::kConfigureSpecialQp, 1}));
  EXPECT_FALSE(system.run({SystemCommand::kInitialisePort, 2}));
  EXPECT_FALSE(system.run({SystemCommand::kClose}));
}

TEST(CommandSlots, ALateAnswerIsNotTakenForTheNextCommands) {
  CommandSlots slots;
  const auto abandoned = slots.take();
  slots.abandon(abandoned);
  const auto next = slots.take();
  EXPECT_FALSE(slots.answer(abandoned));
  EXPECT_TRUE(slots.answer(next));
}

TEST(CommandSlots, ATokenThatIsWaitingIsNotIssuedAgain) {
  CommandSlots slots;
  const auto waiting = slots.take();
  for (int i = 0; i < 70'000; ++i) {
    const auto token = slots.take();
    ASSERT_NE(token, waiting);
    slots.answer(token);
  }
}

}  // namespace
}  // namespace softhca::adapter
