#include "runtime/memory/pin_table.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <list>
#include <random>

#include <gtest/gtest.h>

#include "os/fault_guard.hpp"

namespace softhca::runtime {
namespace {

constexpr long kFreshFlags = MAP_PRIVATE | MAP_ANONYMOUS;

long map_through_table(std::uintptr_t address, std::uint64_t size, long flags) {
  return PinTable::execute({SYS_mmap,
                            {static_cast<long>(address), static_cast<long>(size),
                             PROT_READ | PROT_WRITE, flags, -1, 0}});
}

std::optional<std::uint64_t> word_in(const PinnedRegion& region, std::uint64_t offset) {
  std::uint64_t word = 0;
  if (!region.read(offset, {reinterpret_cast<std::uint8_t*>(&word), sizeof word}, nullptr))
    return {};
  return word;
}

/// An area whose every page starts with a number that no other page has had.
class NumberedPages {
 public:
  static constexpr std::size_t kCount = 48;

  NumberedPages() { renumber(0, kCount); }
  NumberedPages(const NumberedPages&) = delete;
  NumberedPages& operator=(const NumberedPages&) = delete;
  ~NumberedPages() { raw_call(SYS_munmap, start_, kCount * page_size()); }

  long address(std::size_t page) const { return static_cast<long>(start_ + page * page_size()); }
  std::uint64_t& number(std::size_t page) const {
    return *reinterpret_cast<std::uint64_t*>(address(page));
  }
  void renumber(std::size_t first, std::size_t count) {
    for (std::size_t page = first; page != first + count; ++page) number(page) = ++numbers_;
  }

 private:
  std::uintptr_t start_ = map_through_table(0, kCount* page_size(), kFreshFlags);
  std::uint64_t numbers_ = 0;
};

struct ExpectedRegion {
  ExpectedRegion(const NumberedPages& pages, std::size_t first, std::size_t count)
      : region{PinTable::of_this_process(), static_cast<std::uintptr_t>(pages.address(first)),
               count * page_size()} {
    for (std::size_t page = first; page != first + count; ++page) {
      numbers.push_back(pages.number(page));
    }
  }

  PinnedRegion region;
  std::vector<std::uint64_t> numbers;
};

TEST(PinTable, EachRegionKeepsItsPagesThroughRandomChanges) {
  install_fault_guard();
  std::mt19937 random{1};
  NumberedPages pages;
  std::list<ExpectedRegion> regions;
  for (int step = 0; step < 3000; ++step) {
    const std::size_t first = random() % NumberedPages::kCount;
    const std::size_t count = 1 + random() % (NumberedPages::kCount - first);
    const auto size = static_cast<long>(count * page_size());
    switch (random() % 5) {
      case 0: regions.emplace_back(pages, first, count); break;
      case 1:
        if (regions.size() > 8)
          regions.erase(std::next(regions.begin(), static_cast<int>(random() % 8)));
        break;
      case 2: {
        const long sharing = random() % 2 == 0 ? MAP_PRIVATE : MAP_SHARED;
        map_through_table(pages.address(first), size, sharing | MAP_ANONYMOUS | MAP_FIXED);
        pages.renumber(first, count);
        break;
      }
      case 3:
        PinTable::execute({SYS_mprotect, {pages.address(first), size, PROT_NONE}});
        PinTable::execute({SYS_mprotect, {pages.address(first), size, PROT_READ | PROT_WRITE}});
        break;
      default:
        // A call that fails.
        PinTable::execute({SYS_mmap, {pages.address(first), size, 0, MAP_SHARED | MAP_FIXED, -1}});
    }
    for (const auto& [region, numbers] : regions) {
      for (std::size_t page = 0; page != numbers.size(); ++page) {
        ASSERT_EQ(word_in(region, page * page_size()), numbers[page]) << "step " << step;
      }
    }
  }
}

TEST(PinTable, UnmapsWhatItHasSetAsideWithTheLastRegion) {
  const NumberedPages pages;
  std::optional<ExpectedRegion> first{std::in_place, pages, 0, 4};
  std::optional<ExpectedRegion> second{std::in_place, pages, 2, 4};
  map_through_table(pages.address(0), 6 * page_size(), kFreshFlags | MAP_FIXED);
  std::uint8_t* const aside = first->region.extent_at(0, 1).data();
  const auto is_mapped = [&](std::size_t page) {
    return raw_call(SYS_msync, aside + page * page_size(), page_size(), MS_ASYNC) == 0;
  };

  first.reset();
  EXPECT_FALSE(is_mapped(1));
  EXPECT_TRUE(is_mapped(2));
  second.reset();
  EXPECT_FALSE(is_mapped(2));
  EXPECT_FALSE(is_mapped(5));
}

TEST(PinTable, PagesThatWentUnseenAreNotConfusedWithTheNextAtTheirAddress) {
  const NumberedPages pages;
  const ExpectedRegion pinned{pages, 0, 2};
  raw_call(SYS_munmap, pages.address(1), page_size());
  ASSERT_EQ(map_through_table(pages.address(1), page_size(), kFreshFlags), pages.address(1));
  EXPECT_EQ(word_in(pinned.region, 0), pinned.numbers[0]);
  EXPECT_EQ(word_in(pinned.region, page_size()), std::nullopt);
}

/// Returns whether the pages that the program gave up are lost, and the first is still there.
bool release_with_no_room_left() {
  constexpr std::size_t kPages = 8192;
  const std::uintptr_t start = map_through_table(0, kPages * page_size(), kFreshFlags);
  const PinnedRegion region{PinTable::of_this_process(), start, kPages * page_size()};
  const rlimit nothing{};
  setrlimit(RLIMIT_AS, &nothing);
  for (std::size_t page = kPages - 1; page < kPages; page -= 2) {
    PinTable::execute({SYS_madvise,
                       {static_cast<long>(start + page * page_size()),
                        static_cast<long>(page_size()), MADV_DONTNEED}});
    if (word_in(region, page * page_size())) return false;
  }
  return word_in(region, 0).has_value();
}

TEST(PinTableDeathTest, RunningOutOfAddressSpaceCostsPagesAndNothingElse) {
  EXPECT_EXIT(raw_call(SYS_exit_group, release_with_no_room_left() ? 0 : 1),
              testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace softhca::runtime
