// Those limits of docs/security.md that a program cannot easily reach from outside.
#include <gmock/gmock.h>

#include "core/lossy/held_packets.hpp"
#include "os/clock.hpp"
#include "os/random.hpp"
#include "runtime/cm/cm_exchange.hpp"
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

TEST(Limits, ALaneKeepsSoManyPacketsThatCameOutOfOrder) {
  transport::HoldPool pool;
  std::vector<transport::HoldPool::Loan> loans;
  while (auto loan = pool.borrow()) loans.push_back(std::move(loan));
  EXPECT_EQ(loans.size(), 8192U);
  loans.pop_back();
  EXPECT_TRUE(pool.borrow());
}

TEST(Limits, SoManyLettersWaitForAProcessThatReadsNone) {
  constexpr std::uint32_t kLimit = 65'536;
  Settings settings;
  settings.fabric = "limit-test-" + std::to_string(random_number());
  EventLoop loop;
  ASSERT_TRUE(loop.open());
  Directory directory{settings, loop};
  const auto receiver = static_cast<cm::Owner>(directory.claim_block().value());
  std::uint32_t received = 0;
  directory.on_message(Topic::kCmEnvelope, [&](const Directory::Message&) { ++received; });

  CmExchange exchange{directory};
  std::uint32_t sent = 0;
  for (; !exchange.has_backlog(); ++sent) ASSERT_TRUE(exchange.send(receiver, {}));
  const std::uint32_t in_socket = sent - 1;
  for (; sent < in_socket + kLimit + 1; ++sent) exchange.send(receiver, {});

  while (received < in_socket + kLimit) {
    exchange.send_backlog();
    loop.wait(now());
  }
  loop.wait(now());
  EXPECT_FALSE(exchange.has_backlog());
  EXPECT_EQ(received, in_socket + kLimit);
}

}  // namespace
}  // namespace softhca::runtime
