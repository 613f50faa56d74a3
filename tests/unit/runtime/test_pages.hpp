#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include <gtest/gtest.h>

namespace softhca::runtime {

/// A run of writable pages that a test can damage one by one.
class TestPages {
 public:
  explicit TestPages(std::size_t count)
      : size_{count * page_size()},
        start_{
            static_cast<std::uint8_t*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))} {}
  TestPages(const TestPages&) = delete;
  TestPages& operator=(const TestPages&) = delete;
  ~TestPages() { munmap(start_, size_); }

  static std::size_t page_size() { return getpagesize(); }
  std::size_t size() const { return size_; }
  std::uint8_t* page(std::size_t index) const { return start_ + index * page_size(); }

  void unmap(std::size_t index) const { munmap(page(index), page_size()); }
  void protect(std::size_t index, int rights) const { mprotect(page(index), page_size(), rights); }

  /// Any access to the page then raises SIGBUS.
  void map_past_end_of_file(std::size_t index) const {
    const int file = memfd_create("empty", 0);
    EXPECT_EQ(
        mmap(page(index), page_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0),
        page(index));
    close(file);
  }

 private:
  std::size_t size_;
  std::uint8_t* start_;
};

}  // namespace softhca::runtime
