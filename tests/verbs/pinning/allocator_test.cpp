// An allocator gives pages back with calls that the program never sees.

#include <malloc.h>
#include <unistd.h>

#include <cstdlib>

#include "pinned.hpp"

namespace softhca::test {
namespace {

/// glibc gives every block of this size a mapping of its own.
constexpr std::size_t kHugeBlock = 40 * kMiB;

/// Hides where a pointer comes from, so that the compiler keeps each call and objects to no use.
Bytes bytes_at(void* block, std::size_t offset, std::size_t size) {
  void* volatile opaque = block;
  return {static_cast<std::uint8_t*>(opaque) + offset, size};
}

bool is_resident(Bytes memory) {
  const auto page = reinterpret_cast<std::uintptr_t>(&memory[memory.size() / 2]) & -kPage;
  unsigned char state = 0;
  return mincore(reinterpret_cast<void*>(page), kPage, &state) == 0 && (state & 1) != 0;
}

/// These hold for any allocator that gives a large block back at once.
struct AnyAllocator : PinnedMemory {};

TEST_F(AnyAllocator, ALargeBlockThatIsFreedStaysTheRegions) {
  void* block = std::malloc(kHugeBlock);
  const Region region = register_old(bytes_at(block, kMiB, kPinnedSize));
  std::free(block);
  EXPECT_FALSE(is_resident(region.bytes()));
  block = std::malloc(kHugeBlock);
  expect_kept(region, bytes_at(block, 0, 2 * kMiB));
  std::free(block);
}

TEST_F(AnyAllocator, TheTailThatReallocCutsOffStaysTheRegions) {
  void* block = std::malloc(kHugeBlock);
  const Region region = register_old(bytes_at(block, kHugeBlock / 2, kPinnedSize));
  void* head = std::realloc(block, kMiB);
  EXPECT_FALSE(is_resident(region.bytes()));
  expect_kept(region, bytes_at(head, 0, kMiB));
  std::free(head);
}

// Registration caches rely on this.
TEST_F(AnyAllocator, ASmallBlockThatComesBackStillHasItsPages) {
  constexpr std::size_t kSize = 1000;
  void* block = std::malloc(kSize);
  const Region region = register_old(bytes_at(block, 0, kSize));
  std::free(block);
  block = std::malloc(kSize);
  const Bytes again = bytes_at(block, 0, kSize);
  if (again.data() == region.bytes().data()) write(region);
  EXPECT_TRUE(same(again, pattern(kSize, kWritten)));
  std::free(block);
}

/// Blocks that come from the heap, and are together large enough to be trimmed off it.
struct GlibcHeap : PinnedMemory {
  static constexpr std::size_t kBlockSize = kPinnedSize + kPage;

  GlibcHeap() { must(mallopt(M_TRIM_THRESHOLD, 128 * kKiB) - 1); }

  void allocate() {
    for (void*& block : blocks) block = std::malloc(kBlockSize);
    std::ranges::sort(blocks);
  }
  void release(std::size_t count) {
    for (void* block : std::span{blocks}.first(count)) std::free(block);
  }

  /// Frees the lowest `count` blocks, of which one is registered, and allocates them again.
  void expect_kept_across(std::size_t count, const std::function<void()>& after_freeing) {
    // Other allocations take this room, and so do not lie on top of the blocks.
    void* volatile room = std::malloc(kBlockSize);
    allocate();
    std::free(room);
    const Region region = register_old(bytes_at(blocks[blocks.size() - 4], kPage / 2, kPinnedSize));
    release(count);
    after_freeing();
    ASSERT_FALSE(is_resident(region.bytes()));

    for (void*& block : std::span{blocks}.first(count)) block = std::malloc(kBlockSize);
    for (void* block : blocks) fill(bytes_at(block, 0, kBlockSize), kNew);
    expect_kept(region, {});
    for (void* block : blocks) {
      EXPECT_TRUE(same(bytes_at(block, 0, kBlockSize), pattern(kBlockSize, kNew)));
    }
    release(blocks.size());
  }

  std::array<void*, 256> blocks{};
};

TEST_F(GlibcHeap, WhatFreeTrimsOffTheTopStaysTheRegions) {
  expect_kept_across(blocks.size(), [] {});
}

TEST_F(GlibcHeap, WhatFreeTrimsOffAThreadsArenaStaysTheRegions) {
  in_parallel(1, [&](unsigned /*index*/) { expect_kept_across(blocks.size(), [] {}); });
}

TEST_F(GlibcHeap, WhatMallocTrimTakesFromTheMiddleStaysTheRegions) {
  expect_kept_across(blocks.size() - 1, [] { malloc_trim(0); });
}

TEST(ProgramsOwnBreak, WhatItGivesBackStaysTheRegions) {
  // Afterwards glibc could not trim its heap any more.
  const Peer peer{[](const Mailbox& /*parent*/) {
    const PinningPeers peers;
    const Region region = peers.register_old(grow_heap());
    peers.expect_kept(region, shrink_and_regrow_heap(region.bytes()));
  }};
}

TEST_F(GlibcHeap, ABlockThatReallocMovesTakesTheRegionAlong) {
  void* block = std::malloc(kHugeBlock);
  const Region region = register_old(bytes_at(block, kMiB, kPinnedSize));
  void* grown = std::realloc(block, 4 * kHugeBlock);
  write(region);
  EXPECT_TRUE(same(bytes_at(grown, kMiB, kPinnedSize), pattern(kPinnedSize, kWritten)));
  std::free(grown);
}

}  // namespace
}  // namespace softhca::test
