#pragma once

#include <memory_resource>

#include "runtime/memory/side_space.hpp"

namespace softhca::runtime {

/// The nodes of the pin table's containers. It never calls malloc(), and says beforehand whether it
/// can serve: throwing bad_alloc would call malloc() too.
class RecordPool final : public std::pmr::memory_resource {
 public:
  explicit RecordPool(SideSpace& space) : space_{space} {}

  /// Returns whether the next `count` allocations will succeed.
  bool reserve(std::size_t count);

 private:
  union Record {
    Record* next_free;
    std::array<std::byte, 96> bytes;
  };

  void* do_allocate(std::size_t size, std::size_t alignment) override;
  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  SideSpace& space_;
  Record* first_free_ = nullptr;
  std::size_t free_count_ = 0;
};

}  // namespace softhca::runtime
