// A key that is in the cache allows exactly what the table does.
#include "core/memory/dma_engine.hpp"

#include <gtest/gtest.h>

namespace softhca::transport {
namespace {

class MovableRegion final : public Region {
 public:
  using Region::mark_moved;
  using Region::Region;
};

class CachedKey : public ::testing::Test {
 protected:
  static constexpr PdId kDomain{7};
  static constexpr std::uint64_t kStart = 0x1000;
  static constexpr std::uint64_t kLength = 64;

  CachedKey() { EXPECT_TRUE(write(kStart) && dma.write_cached(access(kStart), 0, word)); }

  Access access(std::uint64_t address, std::uint32_t rights = IBV_ACCESS_LOCAL_WRITE) const {
    return {key, rights, address, word.size(), {kDomain}};
  }
  bool write(std::uint64_t address) { return dma.write(access(address), 0, word); }

  const std::array<std::uint8_t, 8> word{1, 2, 3, 4, 5, 6, 7, 8};
  std::array<std::uint8_t, kLength> memory{};
  MovableRegion region{reinterpret_cast<std::uintptr_t>(memory.data())};
  KeyTable keys{1};
  Key key = *keys.add_region({kStart, kLength, &region, 0, IBV_ACCESS_LOCAL_WRITE, kDomain});
  DmaEngine dma{keys};
};

TEST_F(CachedKey, CoversItsRegionAndNoByteMore) {
  EXPECT_TRUE(write(kStart + kLength - 8));
  EXPECT_EQ(memory.back(), 8);
  for (const std::uint64_t address : {kStart - 1, kStart + kLength - 7, kStart - 8, UINT64_MAX - 3,
                                      kStart + INT64_MAX, std::uint64_t{0}}) {
    EXPECT_FALSE(write(address)) << address;
    EXPECT_TRUE(dma.cause().as<cause::OutOfBounds>());
  }
}

TEST_F(CachedKey, ServesNoOtherRightDomainOrTag) {
  EXPECT_FALSE(dma.write(access(kStart, IBV_ACCESS_REMOTE_WRITE), 0, word));
  Access other = access(kStart);
  other.who.domain = PdId{8};
  EXPECT_FALSE(dma.write(other, 0, word));
  other = access(kStart);
  other.key = Key{key.value() ^ 1};
  EXPECT_FALSE(dma.write(other, 0, word));
}

TEST_F(CachedKey, FollowsARevocationAndANewRegistration) {
  ASSERT_TRUE(keys.revoke(key));
  EXPECT_FALSE(write(kStart));
  keys.republish(key, {kStart, 8, &region, 0, IBV_ACCESS_LOCAL_WRITE, kDomain});
  EXPECT_TRUE(write(kStart));
  EXPECT_FALSE(write(kStart + 8));
}

TEST_F(CachedKey, DoesNotReachTheAddressThatItsPagesHaveLeft) {
  dma.pause();
  region.mark_moved();
  dma.resume();
  memory = {};
  for (int attempt = 0; attempt < 2; ++attempt) EXPECT_FALSE(write(kStart));
  EXPECT_EQ(memory.front(), 0);
}

}  // namespace
}  // namespace softhca::transport
