// A region keeps its pages, in whichever way the program gives them up.

#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "pinned.hpp"

namespace softhca::test {
namespace {

Bytes private_pages() { return map_pages(kPinnedSize); }
Bytes shared_pages() { return map_pages(kPinnedSize, MAP_SHARED | MAP_ANONYMOUS); }

Bytes file_pages(int sharing) {
  const Descriptor file{memfd_create("pinned", MFD_CLOEXEC)};
  must(ftruncate(file.get(), kPinnedSize));
  return map_pages(kPinnedSize, sharing, nullptr, file.get());
}

Bytes locked_pages() {
  const Bytes pages = private_pages();
  must(mlock(pages.data(), kPage));
  return pages;
}

/// Each quarter is a mapping of its own.
Bytes mixed_pages() {
  const Bytes pages = private_pages();
  constexpr std::size_t kQuarter = kPinnedSize / 4;
  map_pages(kQuarter, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, &pages[kQuarter]);
  must(madvise(&pages[2 * kQuarter], kQuarter, MADV_DONTDUMP));
  return pages;
}

Bytes attach_segment(void* address, int flags) {
  const int segment = shmget(IPC_PRIVATE, kPinnedSize, 0600);
  void* const pages = shmat(segment, address, flags);
  must(shmctl(segment, IPC_RMID, nullptr));
  return {static_cast<std::uint8_t*>(pages), kPinnedSize};
}

Bytes unmap(Bytes pages) {
  must(munmap(pages.data(), pages.size()));
  return map_again(pages);
}

Bytes advise(Bytes pages, int advice) {
  must(madvise(pages.data(), pages.size(), advice));
  EXPECT_TRUE(all_zero(pages));
  return pages;
}

struct Release {
  const char* name;
  Bytes (*make)();
  /// Returns the pages that the program has at the same addresses afterwards.
  Bytes (*release)(Bytes pages);
};

const Release kReleases[] = {
    {"Munmap", private_pages, unmap},
    {"MunmapOfShared", shared_pages, unmap},
    {"MunmapOfPrivateFile", [] { return file_pages(MAP_PRIVATE); }, unmap},
    {"MunmapOfSharedFile", [] { return file_pages(MAP_SHARED); }, unmap},
    {"MunmapOfLocked", locked_pages, unmap},
    {"MunmapOfSeveralMappings", mixed_pages, unmap},
    {"MunmapOfProtected", mixed_pages,
     [](Bytes pages) {
       must(mprotect(pages.data(), pages.size(), PROT_NONE));
       return unmap(pages);
     }},
    {"MunmapPageByPage", private_pages,
     [](Bytes pages) {
       for (std::size_t end = pages.size(); end != 0; end -= kPage) {
         must(munmap(&pages[end - kPage], kPage));
       }
       return map_again(pages);
     }},
    {"MunmapTwice", private_pages, [](Bytes pages) { return unmap(unmap(pages)); }},
    {"MunmapByAnotherThread", private_pages,
     [](Bytes pages) {
       in_parallel(1, [&](unsigned /*index*/) { unmap(pages); });
       return pages;
     }},
    {"MunmapThroughSyscall", private_pages,
     [](Bytes pages) {
       must(static_cast<int>(syscall(SYS_munmap, pages.data(), pages.size())));
       return map_again(pages);
     }},
    {"MapFixed", private_pages,
     [](Bytes pages) { return map_pages(pages.size(), kAnonymous | MAP_FIXED, pages.data()); }},
    {"MremapOver", private_pages,
     [](Bytes pages) {
       EXPECT_EQ(mremap(private_pages().data(), pages.size(), pages.size(),
                        MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()),
                 pages.data());
       return pages;
     }},
    {"MremapShrinking", [] { return map_pages(kPage + kPinnedSize).subspan(kPage); },
     [](Bytes pages) {
       std::uint8_t* start = pages.data() - kPage;
       EXPECT_EQ(mremap(start, kPage + pages.size(), kPage, 0), start);
       return map_again(pages);
     }},
    {"Shmdt", [] { return attach_segment(nullptr, 0); },
     [](Bytes pages) {
       must(shmdt(pages.data()));
       return map_again(pages);
     }},
    {"ShmatOver", private_pages,
     [](Bytes pages) { return attach_segment(pages.data(), SHM_REMAP); }},
    {"DontNeed", private_pages, [](Bytes pages) { return advise(pages, MADV_DONTNEED); }},
    {"Remove", shared_pages, [](Bytes pages) { return advise(pages, MADV_REMOVE); }},
};

struct ReleasedPages : PinnedMemory, testing::WithParamInterface<Release> {
  ~ReleasedPages() override {
    EXPECT_TRUE(same(successor, pattern(kPinnedSize, kNew)));
    munmap(successor.data(), successor.size());
  }

  static Bytes replace(Bytes pages) {
    const Bytes replaced = GetParam().release(pages);
    fill(replaced, kNew);
    return replaced;
  }

  Region region = register_old(GetParam().make());
  Bytes successor = replace(region.bytes());
};

INSTANTIATE_TEST_SUITE_P(, ReleasedPages, testing::ValuesIn(kReleases),
                         [](const auto& instance) { return instance.param.name; });

TEST_P(ReleasedPages, AreWhatAPeerReadsAndWrites) { expect_kept(region, successor); }

TEST_P(ReleasedPages, AreWhatAtomicsChange) {
  std::uint64_t old = 0;
  std::memcpy(&old, &pattern(kPinnedSize, kOld)[kPage], sizeof old);
  a.run(FetchAdd{a.buffer.sge(0, 8), region.remote(kPage), 5});
  a.run(CompareSwap{a.buffer.sge(8, 8), region.remote(kPage), old + 5, 7});
  a.run(Read{a.buffer.sge(16, 8), region.remote(kPage)});
  EXPECT_EQ(a.buffer.word(0), old);
  EXPECT_EQ(a.buffer.word(8), old + 5);
  EXPECT_EQ(a.buffer.word(16), 7U);
}

TEST_P(ReleasedPages, AreWhatLocalKeysSendAndReceive) {
  for (const std::size_t size : {std::size_t{8}, kPinnedSize}) {
    a.receive(a.buffer.sge());
    b.run(Send{region.sge(0, size)});
    a.receive_cq.next();
    EXPECT_TRUE(same(a.buffer.bytes(0, size), pattern(size, kOld)));
  }
  fill(a.buffer.bytes(), kWritten);
  b.receive(region.sge());
  a.run(Send{a.buffer.sge()});
  b.receive_cq.next();
  EXPECT_TRUE(same(read(region), pattern(kPinnedSize, kWritten)));
}

TEST_F(PinnedMemory, AReplacedPageInTheMiddleLeavesTheOthersShared) {
  const Bytes pages = private_pages();
  const Region region = register_old(pages.subspan(100, kPinnedSize - 200));
  const Bytes middle = pages.subspan(5 * kPage, kPage);
  expect_kept(region, unmap(middle));

  const auto written = pattern(region.size(), kWritten);
  EXPECT_TRUE(
      same(region.bytes().first(5 * kPage - 100), ConstBytes{written}.first(5 * kPage - 100)));
  EXPECT_TRUE(
      same(region.bytes().last(10 * kPage - 100), ConstBytes{written}.last(10 * kPage - 100)));
}

TEST_F(PinnedMemory, FollowsPagesThatMove) {
  const Region region = register_old(private_pages());
  const Bytes moved = private_pages();
  ASSERT_EQ(mremap(region.bytes().data(), kPinnedSize, kPinnedSize, MREMAP_MAYMOVE | MREMAP_FIXED,
                   moved.data()),
            moved.data());
  expect_kept(region, map_again(region.bytes()));
  EXPECT_TRUE(same(moved, pattern(kPinnedSize, kWritten)));

  fill(moved, kOld);
  expect_kept(region, unmap(moved));
}

TEST_F(PinnedMemory, ACallThatFailsTakesNothingFromTheProgram) {
  const Region region = register_old(mixed_pages());
  const Bytes pages = region.bytes();
  ASSERT_EQ(mmap(pages.data(), pages.size(), kReadWrite, MAP_SHARED | MAP_FIXED, -1, 0),
            MAP_FAILED);
  EXPECT_EQ(errno, EBADF);
  EXPECT_TRUE(same(pages, pattern(kPinnedSize, kOld)));
  write(region);
  EXPECT_TRUE(same(pages, pattern(kPinnedSize, kWritten)));
}

TEST_F(PinnedMemory, PagesThatAreFreedLazilyStayShared) {
  const Region region = register_old(private_pages());
  must(madvise(region.bytes().data(), kPinnedSize, MADV_FREE));
  must(madvise(region.bytes().data(), kPinnedSize, MADV_PAGEOUT));
  EXPECT_TRUE(same(read(region), pattern(kPinnedSize, kOld)));
  write(region);
  EXPECT_TRUE(same(region.bytes(), pattern(kPinnedSize, kWritten)));
}

TEST_F(PinnedMemory, ProtectionBindsTheProgramAndNotTheAdapter) {
  for (const int protection : {PROT_READ, PROT_NONE}) {
    const Region region = register_old(mixed_pages());
    must(mprotect(region.bytes().data(), kPinnedSize, protection));
    expect_kept(region, {});
    a.run(FetchAdd{a.buffer.sge(0, 8), region.remote(), 1});
    a.run(CompareSwap{a.buffer.sge(8, 8), region.remote(), a.buffer.word() + 1, a.buffer.word()});
    EXPECT_EQ(a.buffer.word(8), a.buffer.word() + 1);
    must(mprotect(region.bytes().data(), kPinnedSize, kReadWrite));
    EXPECT_TRUE(same(region.bytes(), pattern(kPinnedSize, kWritten)));
  }
}

TEST_F(PinnedMemory, WritesInFlightNeverReachTheNewPages) {
  fill(a.buffer.bytes(), kWritten);
  for (int round = 0; round < 50; ++round) {
    const Region region = register_old(private_pages());
    const Bytes pages = region.bytes();
    std::atomic<int> writes = 0;
    std::atomic<bool> is_replaced = false;
    in_parallel(2, [&](unsigned thread) {
      if (thread == 0) {
        for (; !is_replaced; ++writes) a.run(Write{a.buffer.sge(), region.remote()});
        return;
      }
      while (writes == 0) std::this_thread::yield();
      for (std::size_t offset = 0; offset != kPinnedSize; offset += kPage) {
        map_pages(kPage, kAnonymous | MAP_FIXED, &pages[offset]);
      }
      is_replaced = true;
    });
    ASSERT_TRUE(all_zero(pages)) << "round " << round;
    must(munmap(pages.data(), pages.size()));
  }
}

}  // namespace
}  // namespace softhca::test
