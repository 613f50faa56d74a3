#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "fixture/fixture.hpp"

namespace softhca::test {

inline constexpr std::size_t kPinnedSize = 16 * kPage;
inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Seeds for fill(): what was registered, what the program has put there since, and a peer's data.
inline constexpr std::uint64_t kOld = 1;
inline constexpr std::uint64_t kNew = 2;
inline constexpr std::uint64_t kWritten = 3;

/// Pages that the test itself unmaps, or leaves to the end of the process.
inline Bytes map_pages(std::size_t size, int flags = kAnonymous, void* address = nullptr,
                       int file = -1) {
  void* const pages = mmap(address, size, kReadWrite, flags, file, 0);
  if (pages == MAP_FAILED) must(-1);
  return {static_cast<std::uint8_t*>(pages), size};
}

/// New pages where `old` were, which must be a hole.
inline Bytes map_again(Bytes old) {
  return map_pages(old.size(), kAnonymous | MAP_FIXED_NOREPLACE, old.data());
}

/// Whole pages at the top of the heap. They stay there, since the allocator may grow beyond them.
inline Bytes grow_heap() {
  auto* top = static_cast<std::uint8_t*>(sbrk(kPinnedSize + kPage));
  return {top + (-reinterpret_cast<std::uintptr_t>(top) & (kPage - 1)), kPinnedSize};
}

inline Bytes shrink_and_regrow_heap(Bytes pages) {
  auto* top = static_cast<std::uint8_t*>(sbrk(0));
  if (top > pages.data() + pages.size() + kPage) fail("the heap has grown beyond the pages");
  must(brk(pages.data()));
  must(brk(top));
  EXPECT_TRUE(all_zero(pages));
  return pages;
}

/// `b` owns regions, and `a` is its peer.
struct PinningPeers {
  PinningPeers() {
    // The device maps what it needs now, so that nothing of its own fills a hole later.
    expect_delivery(a, b);
    expect_delivery(b, a);
  }

  Region register_old(Bytes memory, unsigned access = kFullAccess) const {
    fill(memory, kOld);
    return {b.device, memory, access};
  }

  ConstBytes read(Remote from, std::size_t size) const {
    std::ranges::fill(a.buffer.bytes(), 0);
    a.run(Read{a.buffer.sge(0, size), from});
    return a.buffer.bytes(0, size);
  }
  ConstBytes read(const Region& region) const { return read(region.remote(), region.size()); }

  void write(Remote into, std::size_t size) const {
    fill(a.buffer.bytes(0, size), kWritten);
    a.run(Write{a.buffer.sge(0, size), into});
  }
  void write(const Region& region) const { write(region.remote(), region.size()); }

  /// The region still has its pages, and `successor`, which the program has instead, stays its own.
  void expect_kept(const Region& region, Bytes successor) const {
    fill(successor, kNew);
    EXPECT_TRUE(same(read(region), pattern(region.size(), kOld)));
    write(region);
    EXPECT_TRUE(same(read(region), pattern(region.size(), kWritten)));
    EXPECT_TRUE(same(successor, pattern(successor.size(), kNew)));
  }

  Pair pair = connected_pair({.buffer_size = kPinnedSize});
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

struct PinnedMemory : testing::Test, PinningPeers {};

}  // namespace softhca::test
