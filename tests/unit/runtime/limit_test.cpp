// Those limits of docs/limits.md that a program cannot easily reach from outside.
#include <gmock/gmock.h>

#include "core/lossy/held_packets.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::runtime {
namespace {

TEST(Limits, TheLogSaysOnceThatItPrintsNoMoreNotices) {
  Log log{Settings{}};
  testing::internal::CaptureStderr();
  for (int number = 1; number <= 200; ++number) log.notice(std::to_string(number));
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(printed, '\n'), 101);
  EXPECT_THAT(printed, testing::HasSubstr("]: 100\n"));
  EXPECT_THAT(printed, testing::EndsWith("further notices are not printed: the limit is 100\n"));
}

TEST(Limits, AShardKeepsSoManyPacketsThatCameOutOfOrder) {
  transport::HoldPool pool;
  std::vector<transport::HoldPool::Loan> loans;
  while (auto loan = pool.borrow()) loans.push_back(std::move(loan));
  EXPECT_EQ(loans.size(), 8192U);
  loans.pop_back();
  EXPECT_TRUE(pool.borrow());
}

}  // namespace
}  // namespace softhca::runtime
