// tests/guest checks that the program's own faults still reach it.
#include "os/fault_guard.hpp"

#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "core/memory/crc_copy.hpp"
#include "core/memory/guarded_copy.hpp"
#include "test_pages.hpp"

namespace softhca::runtime {
namespace {

class FaultGuard : public testing::Test {
 protected:
  void SetUp() override {
    install_fault_guard();
    guard_this_thread();
  }

  TestPages pages{32};
  std::uint8_t* const edge = pages.page(31);
  std::vector<std::uint8_t> buffer = std::vector<std::uint8_t>(70'000);
};

TEST_F(FaultGuard, ACopyFailsExactlyWhenItCrossesIntoForbiddenMemory) {
  pages.protect(31, PROT_NONE);
  for (const std::size_t size : {1, 2, 4, 7, 8, 9, 24, 64, 100, 1000, 4096, 70'000}) {
    EXPECT_TRUE(guarded_copy(edge - size, buffer.data(), size)) << size;
    EXPECT_TRUE(guarded_copy(buffer.data(), edge - size, size)) << size;
    for (const std::size_t inside : {size - 1, size / 2}) {
      if (size - inside > TestPages::page_size()) continue;
      EXPECT_FALSE(guarded_copy(edge - inside, buffer.data(), size)) << size;
      EXPECT_FALSE(guarded_copy(buffer.data(), edge - inside, size)) << size;
    }
  }
}

TEST_F(FaultGuard, ACopyThatFailsNeverDeliversItsLastByte) {
  pages.protect(30, PROT_READ);
  buffer.assign(buffer.size(), 1);
  for (const std::size_t size : {9, 24, 64, 100, 1000, 70'000}) {
    EXPECT_FALSE(guarded_copy(edge + 8 - size, buffer.data(), size)) << size;
    EXPECT_EQ(edge[7], 0) << size;
  }
}

TEST_F(FaultGuard, ACopyWithACrcThatFailsLeavesTheCrcAsItWas) {
  pages.protect(31, PROT_NONE);
  for (const std::size_t inside : {0, 500, 1024, 1030}) {
    std::uint32_t crc = 7;
    EXPECT_FALSE(guarded_copy_with_crc({buffer.data(), 1031}, edge - inside, crc)) << inside;
    EXPECT_EQ(crc, 7U) << inside;
  }
}

TEST_F(FaultGuard, ACopyPastTheEndOfAFileFails) {
  pages.map_past_end_of_file(31);
  EXPECT_FALSE(guarded_copy(buffer.data(), edge, 64));
}

TEST_F(FaultGuard, AtomicsOnReadOnlyMemoryFail) {
  pages.protect(31, PROT_READ);
  auto* word = reinterpret_cast<std::uint64_t*>(edge);
  std::uint64_t before = 0;
  EXPECT_FALSE(guarded_fetch_add(word, 1, before));
  EXPECT_FALSE(guarded_compare_swap(word, 0, 1, before));
  EXPECT_FALSE(guarded_compare_swap(word, 1, 2, before));
}

TEST_F(FaultGuard, AThreadThatBlocksEverySignalSurvives) {
  std::thread{[&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    guard_this_thread();
    EXPECT_FALSE(guarded_copy(buffer.data(), nullptr, 8));
  }}.join();
}

}  // namespace
}  // namespace softhca::runtime
