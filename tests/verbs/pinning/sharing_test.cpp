// Pages that have left the program are still shared with whatever else has them, and go with the
// last region.

#include <unistd.h>

#include <fstream>

#include "pinned.hpp"

namespace softhca::test {
namespace {

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream{"/proc/self/statm"} >> mapped >> resident;
  return resident * kPage;
}

TEST_F(PinnedMemory, OverlappingRegionsGoOnSharingAndOutliveEachOther) {
  const Bytes pages = map_pages(kPinnedSize);
  Region whole = register_old(pages);
  const Region part{b.device, pages.subspan(kPage)};
  const Region tail{b.device, pages.last(3 * kPage + 100)};
  must(munmap(pages.data(), pages.size()));

  write(whole);
  whole.deregister();
  EXPECT_TRUE(same(read(tail), ConstBytes{pattern(kPinnedSize, kWritten)}.last(tail.size())));
}

TEST_F(PinnedMemory, ANewRegionAtTheSameAddressHasTheNewPages) {
  const Bytes pages = map_pages(kPinnedSize);
  const Region old = register_old(pages);
  must(munmap(pages.data(), pages.size()));
  const Region renewed{b.device, map_again(pages)};
  expect_kept(old, pages);
  EXPECT_TRUE(same(read(renewed), pattern(kPinnedSize, kNew)));
}

TEST_F(PinnedMemory, WritesStillReachTheFileThatWasUnmapped) {
  const Descriptor file{memfd_create("pinned", MFD_CLOEXEC)};
  must(ftruncate(file.get(), kPinnedSize));
  const Region region = register_old(map_pages(kPinnedSize, MAP_SHARED, nullptr, file.get()));
  must(munmap(region.bytes().data(), kPinnedSize));
  write(region);
  const Mapping view{kPinnedSize, PROT_READ, MAP_SHARED, file.get()};
  EXPECT_TRUE(same(view.bytes(), pattern(kPinnedSize, kWritten)));
}

TEST_F(PinnedMemory, AWindowHasThePagesOfItsRegion) {
  const Bytes pages = map_pages(kPinnedSize);
  const Region region = register_old(pages, kFullAccess | IBV_ACCESS_MW_BIND);
  const auto window = own(ibv_alloc_mw(b.device.pd(), IBV_MW_TYPE_1));
  const std::uint64_t start = region.remote(kPage).address;
  ibv_mw_bind request{.send_flags = IBV_SEND_SIGNALED,
                      .bind_info = {region.mr(), start, 2 * kPage, kRemoteAccess}};
  must(ibv_bind_mw(b.qp.get(), window.get(), &request));
  b.send_cq.next();
  map_pages(kPinnedSize, kAnonymous | MAP_FIXED, pages.data());

  const Remote through_window{start, window->rkey};
  EXPECT_TRUE(same(read(through_window, 2 * kPage),
                   ConstBytes{pattern(kPinnedSize, kOld)}.subspan(kPage, 2 * kPage)));
  write(through_window, 2 * kPage);
  EXPECT_TRUE(same(read(region.remote(kPage), 2 * kPage), pattern(2 * kPage, kWritten)));
  EXPECT_TRUE(all_zero(pages));
}

TEST_F(PinnedMemory, AChildThatUnmapsItsCopyChangesNothing) {
  const Region region = register_old(map_pages(kPinnedSize));
  Peer child = Peer::forked([&](const Mailbox& /*parent*/) {
    must(munmap(region.bytes().data(), kPinnedSize));
    fill(map_again(region.bytes()), kNew);
  });
  EXPECT_EQ(child.wait(), 0);
  write(region);
  EXPECT_TRUE(same(region.bytes(), pattern(kPinnedSize, kWritten)));
}

TEST_F(PinnedMemory, ThePagesGoWithTheLastRegion) {
  constexpr std::size_t kSize = 4 * kMiB;
  constexpr int kRounds = 32;
  const std::size_t before = resident_bytes();
  for (int round = 0; round < kRounds; ++round) {
    const Bytes pages = map_pages(kSize, kAnonymous | MAP_POPULATE);
    const Region first{b.device, pages.first(kSize / 2 + kPage)};
    const Region second{b.device, pages.last(kSize / 2 + kPage)};
    must(munmap(pages.data(), pages.size()));
  }
  EXPECT_LT(resident_bytes(), before + kRounds * kSize / 4);
}

}  // namespace
}  // namespace softhca::test
