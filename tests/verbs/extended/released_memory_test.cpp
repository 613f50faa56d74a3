// Ways to give up part of a block or a mapping, which --check must notice at once.

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

/// Takes memory of four pages, and registers 8 bytes in the middle of the third.
void expect_finding(std::uint8_t* memory, const char* participle,
                    const std::function<void()>& release) {
  // The launcher would fail the whole run if it heard of the finding.
  unsetenv("SOFTHCA_CHECK_TALLY");
  const Device device;
  const Region region{device, Bytes{memory + 2 * kPage + 100, 8}};
  const CapturedStderr captured;
  release();
  EXPECT_NE(captured.text().find(participle), std::string::npos) << captured.text();
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

struct ReleasedMemory : testing::Test {
  void SetUp() override {
    if (std::getenv("SOFTHCA_CHECK") == nullptr) GTEST_SKIP() << "this needs --check";
  }
};

TEST_F(ReleasedMemory, MunmapTakesTheRestOfThePage) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    const Mapping pages{4 * kPage};
    std::uint8_t* start = pages.bytes().data();
    expect_finding(start, "was unmapped", [&] { munmap(start + 2 * kPage, 1); });
  }};
}

TEST_F(ReleasedMemory, MremapTakesTheTailOfAMappingThatShrinks) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    const Mapping pages{4 * kPage};
    std::uint8_t* start = pages.bytes().data();
    expect_finding(start, "was remapped", [&] { mremap(start, 4 * kPage, kPage, 0); });
  }};
}

TEST_F(ReleasedMemory, SbrkTakesTheTopOfTheHeap) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    // Or malloc() could put the heap that it needs on top of these pages.
    mallopt(M_MMAP_THRESHOLD, 0);
    auto* start = static_cast<std::uint8_t*>(sbrk(4 * kPage));
    expect_finding(start, "was unmapped", [&] { brk(start); });
  }};
}

TEST_F(ReleasedMemory, ReallocTakesTheTailOfABlockThatShrinks) {
  const Peer peer{[](const Mailbox& /*parent*/) {
    static void* block = std::malloc(4 * kPage);
    expect_finding(static_cast<std::uint8_t*>(block), "was freed", [] {
      void* const shrunk = std::realloc(block, 100);
      ASSERT_NE(shrunk, nullptr);
      block = shrunk;
    });
  }};
}

}  // namespace
}  // namespace softhca::test
