#include "os/memory_check.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "test_pages.hpp"

namespace softhca::runtime {
namespace {

/// Makes a system call fail in this thread, as it does on an older or barer system.
void refuse_system_call(unsigned number, unsigned error) {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{.len = std::size(steps), .filter = steps};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

template <typename Check>
void on_new_and_old_systems(Check check) {
  check();
  std::thread{[&] {
    SCOPED_TRACE("without PROCMAP_QUERY and MADV_POPULATE_*");
    refuse_system_call(SYS_ioctl, ENOTTY);
    refuse_system_call(SYS_madvise, EINVAL);
    check();
  }}.join();
  std::thread{[&] {
    SCOPED_TRACE("without /proc");
    refuse_system_call(SYS_openat, ENOENT);
    check();
  }}.join();
}

bool can_read(const TestPages& pages) { return is_accessible(pages.page(0), pages.size(), false); }
bool can_write(const TestPages& pages) { return is_accessible(pages.page(0), pages.size(), true); }

void expect_rights_to_be_checked_at(std::size_t index) {
  const TestPages pages{5};
  pages.protect(index, PROT_READ);
  EXPECT_TRUE(can_read(pages));
  EXPECT_FALSE(can_write(pages));
  pages.protect(index, PROT_NONE);
  EXPECT_FALSE(can_read(pages));
  pages.map_past_end_of_file(index);
  EXPECT_FALSE(can_read(pages));
  EXPECT_FALSE(can_write(pages));
}

TEST(MemoryCheck, OrdinaryMemoryPassesUnchangedAndSoDoesErrno) {
  on_new_and_old_systems([] {
    std::vector<char> heap(100'000, 'x');
    char stack[3] = {};
    errno = EDOM;
    EXPECT_TRUE(is_accessible(&heap[1], heap.size() - 1, true));
    EXPECT_TRUE(is_accessible(stack, sizeof stack, true));
    EXPECT_TRUE(is_accessible("constant", 8, false));
    EXPECT_FALSE(is_accessible("constant", 8, true));
    EXPECT_EQ(errno, EDOM);
    EXPECT_EQ(heap, std::vector<char>(100'000, 'x'));
  });
}

TEST(MemoryCheck, AHoleAnywhereFails) {
  on_new_and_old_systems([] {
    for (std::size_t hole = 0; hole < 5; ++hole) {
      const TestPages pages{5};
      pages.unmap(hole);
      EXPECT_FALSE(can_read(pages)) << hole;
    }
  });
}

TEST(MemoryCheck, MissingRightsAtEitherEndFail) {
  on_new_and_old_systems([] {
    expect_rights_to_be_checked_at(0);
    expect_rights_to_be_checked_at(4);
  });
}

TEST(MemoryCheck, MissingRightsInTheMiddleFail) {
  utsname system{};
  uname(&system);
  if (strverscmp(system.release, "6.11") < 0) GTEST_SKIP() << "needs Linux 6.11";
  expect_rights_to_be_checked_at(2);
}

TEST(MemoryCheck, TheRangeIsExactToTheByte) {
  const TestPages pages{3};
  pages.protect(0, PROT_NONE);
  pages.protect(2, PROT_NONE);
  EXPECT_TRUE(is_accessible(pages.page(1), TestPages::page_size(), true));
  EXPECT_FALSE(is_accessible(pages.page(1), TestPages::page_size() + 1, true));
  EXPECT_FALSE(is_accessible(pages.page(1) - 1, 2, true));
  EXPECT_FALSE(is_accessible(pages.page(1), SIZE_MAX, false));
  EXPECT_FALSE(is_accessible(nullptr, 1, false));
  EXPECT_TRUE(is_accessible(nullptr, 0, true));
}

TEST(MemoryCheck, ALargeRangeIsNotCommitted) {
  const TestPages pages{1 << 16};
  ASSERT_TRUE(can_write(pages));
  std::vector<unsigned char> resident(1 << 16);
  ASSERT_EQ(mincore(pages.page(0), pages.size(), resident.data()), 0);
  EXPECT_LE(std::ranges::count(resident, 1), 1 << 14);  // Each end may be a huge page.
}

TEST(MemoryCheck, AForkedChildIsJudgedByItsOwnMappings) {
  const TestPages pages{5};
  ASSERT_TRUE(can_write(pages));
  ASSERT_EQ(madvise(pages.page(2), TestPages::page_size(), MADV_DONTFORK), 0);
  EXPECT_EXIT(_exit(can_write(pages) ? 1 : 0), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace softhca::runtime
