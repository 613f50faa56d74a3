#include "core/device/bring_up.hpp"

#include <gtest/gtest.h>

namespace softhca::adapter {
namespace {

/// An adapter with two ports, whose command at `failing`, counted from 1, gets no answer.
struct Bench {
  Result<> issue(CommandCode code) {
    ++count;
    if (count == failing) return refuse(EBUSY, refusal::CommandTimeout{code.name});
    trace += std::string{code.name} + ' ';
    return {};
  }

  int failing = 0;
  int count = 0;
  std::string trace;
  BringUp driver{2, [this](CommandCode code) { return issue(code); }};
};

TEST(BringUp, GoesDownInReverse) {
  Bench bench;
  ASSERT_TRUE(bench.driver.up());
  EXPECT_EQ(
      std::exchange(bench.trace, {}),
      "QUERY_FW QUERY_DEV_LIM QUERY_FUNC QUERY_CC INIT_HCA NOP CONF_SPECIAL_QP INIT_IB INIT_IB ");
  bench.driver.down();
  EXPECT_EQ(bench.trace, "CLOSE_IB CLOSE_IB CONF_SPECIAL_QP CLOSE_HCA ");
  EXPECT_TRUE(bench.driver.is_off());
}

TEST(BringUp, AFailureAtAnyStepLeavesTheAdapterAsItWas) {
  for (int failing = 1; failing <= 9; ++failing) {
    Bench bench{.failing = failing};
    EXPECT_EQ(bench.driver.up().error().error, EBUSY);
    EXPECT_TRUE(bench.driver.is_off()) << bench.trace;
    EXPECT_TRUE(bench.driver.up());
  }
}

TEST(BringUp, AFailureUndoesOnlyTheStepsBeforeIt) {
  Bench bench{.failing = 9};
  EXPECT_FALSE(bench.driver.up());
  EXPECT_TRUE(bench.trace.ends_with("CONF_SPECIAL_QP INIT_IB CLOSE_IB CONF_SPECIAL_QP CLOSE_HCA "));
}

TEST(BringUp, AFailureOnTheWayDownCallsForAReset) {
  Bench bench{.failing = 10};
  ASSERT_TRUE(bench.driver.up());
  bench.driver.down();
  EXPECT_TRUE(bench.trace.ends_with("CLOSE_HCA "));
  EXPECT_FALSE(bench.driver.is_off());
  bench.driver.reset();
  EXPECT_TRUE(bench.driver.is_off());
}

}  // namespace
}  // namespace softhca::adapter
