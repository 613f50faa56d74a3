#include "block/extent_map.hpp"

#include <random>

#include <gtest/gtest.h>

namespace softhca::block {
namespace {

/// What is known of each sector: a write's fill, or one of these.
using Known = std::vector<int>;
constexpr int kNothing = -1;
constexpr int kZeroed = -2;
constexpr int kDiscarded = -3;
constexpr std::size_t kModelSectors = 600;

Known sectors_of(const std::vector<Change>& changes) {
  Known known(kModelSectors, kNothing);
  for (const Change& change : changes) {
    for (std::uint64_t done = 0; done < change.length; done += kSectorSize) {
      int& sector = known.at((change.offset + done) / kSectorSize);
      EXPECT_EQ(sector, kNothing) << "extents overlap";
      sector = change.operation == Operation::kDiscard ? kDiscarded : kZeroed;
      if (change.operation == Operation::kWrite) sector = change.data[done];
    }
  }
  return known;
}

TEST(ExtentMap, HoldsTheLastChangeToEachSector) {
  std::mt19937 dice{1};
  ExtentMap map;
  Known last(kModelSectors, kNothing);
  Known certain = last;
  for (int step = 0; step < 2000; ++step) {
    const std::size_t first = dice() % kModelSectors;
    const std::size_t count = 1 + dice() % std::min<std::size_t>(kModelSectors - first, 300);
    Change change{.offset = first * kSectorSize, .length = count * kSectorSize};
    std::vector<std::uint8_t> data;
    const auto kind = dice() % 5;
    for (std::size_t sector = first; sector < first + count; ++sector) {
      const auto fill = static_cast<std::uint8_t>(dice());
      data.insert(data.end(), kSectorSize, fill);
      last[sector] = std::array<int, 5>{fill, kZeroed, kDiscarded, kNothing, last[sector]}[kind];
      certain[sector] = kind < 2 ? last[sector] : kNothing;
    }
    if (kind == 0) change.data = data;
    if (kind == 1) change.operation = Operation::kWriteZeroes;
    if (kind == 2) change.operation = Operation::kDiscard;
    if (kind <= 2) map.record(change);
    if (kind == 3) map.erase(change.offset, change.length);
    if (kind == 4) map.mark_uncertain(change.offset, change.length);
    ASSERT_EQ(sectors_of(map.changes()), last) << "step " << step;
    ASSERT_EQ(sectors_of(map.certain_changes()), certain) << "step " << step;
  }
  map.erase_through(map.sequence());
  EXPECT_EQ(map.memory(), 0U);
}

TEST(ExtentMap, AFlushDoesNotCoverWhatWasRecordedAfterItBegan) {
  ExtentMap map;
  map.record({Operation::kWriteZeroes, 0, 4096});
  const std::uint64_t covered = map.sequence();
  map.record({Operation::kDiscard, 1024, 512});
  map.erase_through(covered);
  Known expected(kModelSectors, kNothing);
  expected[2] = kDiscarded;
  EXPECT_EQ(sectors_of(map.changes()), expected);
}

}  // namespace
}  // namespace softhca::block
