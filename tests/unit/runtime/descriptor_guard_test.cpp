#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <future>

#include <gtest/gtest.h>

#include "os/descriptor_guards.hpp"
#include "os/files.hpp"
#include "os/threads.hpp"

namespace softhca {
namespace {

TEST(DescriptorGuards, OneThatIsStuckIsAwaitedOnlyOnce) {
  std::promise<void> has_begun;
  std::promise<void> may_end;
  std::promise<void> has_ended;
  ASSERT_EQ(0, start_own_thread("stuck", [&] {
              {
                const OpeningGuard guard;
                has_begun.set_value();
                may_end.get_future().wait();
              }
              has_ended.set_value_at_thread_exit();
            }));
  has_begun.get_future().wait();
  // With a wait for each, these would take hours.
  for (int closes = 0; closes < 10'000; ++closes) {
    const ClosingGuard guard;
    ASSERT_TRUE(ClosingGuard::holds_threads());
  }
  may_end.set_value();
  has_ended.get_future().wait();
}

TEST(DescriptorGuards, AppendingDoesNotWaitForAFifoToGetAReader) {
  const std::string path = testing::TempDir() + "softhca-fifo-" + std::to_string(getpid());
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_EQ(append_to_file(path, "text"), ENXIO);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace softhca
