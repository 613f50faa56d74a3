#include "preload/common/spare_memory.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>
#include <utility>

#include "os/spin_lock.hpp"

namespace softhca::preload {
namespace {

/// Blocks whose sizes are powers of two. Only the pages that are used take memory.
class Reserve {
 public:
  /// Room for the buffers of a UDP socket. Anything larger is a queue, whose verb can refuse.
  static constexpr std::size_t kLargestBlock = 1 << 20;

  void* take(std::size_t size) {
    if (size > kLargestBlock) return nullptr;
    size = std::bit_ceil(std::max(size, kSmallestBlock));
    const int order = std::countr_zero(size);
    const std::scoped_lock lock{lock_};
    if (FreeBlock* block = free_[order]) return std::exchange(free_[order], block->next);

    const std::size_t alignment = std::min(size, kLargestAlignment);
    const std::size_t start = (used_ + alignment - 1) & ~(alignment - 1);
    if (start + size > bytes_.size()) return nullptr;
    used_ = start + size;
    orders_[start / kSmallestBlock] = order;
    return &bytes_[start];
  }

  /// Returns false if the block is not from here.
  bool give_back(void* block) {
    const std::uintptr_t start =
        reinterpret_cast<std::uintptr_t>(block) - reinterpret_cast<std::uintptr_t>(bytes_.data());
    if (start >= bytes_.size()) [[likely]]
      return false;
    const std::scoped_lock lock{lock_};
    FreeBlock*& first = free_[orders_[start / kSmallestBlock]];
    first = new (block) FreeBlock{first};
    return true;
  }

  bool has_been_needed() const { return used_ != 0; }

 private:
  static constexpr std::size_t kBytes = 4 << 20;
  static constexpr std::size_t kSmallestBlock = 64;
  static constexpr std::size_t kLargestAlignment = 4096;

  struct FreeBlock {
    FreeBlock* next;
  };

  alignas(kLargestAlignment) std::array<std::byte, kBytes> bytes_{};
  std::array<std::uint8_t, kBytes / kSmallestBlock> orders_{};
  std::array<FreeBlock*, std::bit_width(kLargestBlock)> free_{};
  std::atomic<std::size_t> used_ = 0;
  SpinLock lock_;
};

constinit Reserve reserve;

}  // namespace

bool is_out_of_memory() {
  if (!reserve.has_been_needed()) return false;
  // Volatile, or the compiler would take the allocation for granted.
  void* volatile probe = std::malloc(Reserve::kLargestBlock);
  const bool has_failed = probe == nullptr;
  std::free(probe);
  return has_failed;
}

}  // namespace softhca::preload

// These replace the operators of the library's private copy of libstdc++, and not the program's.
#ifdef SOFTHCA_PRIVATE_RUNTIME
namespace {

void* or_from_reserve(void* block, std::size_t size) {
  if (block == nullptr) block = softhca::preload::reserve.take(size);
  if (block == nullptr) throw std::bad_alloc{};
  return block;
}

}  // namespace

void* operator new(std::size_t size) { return or_from_reserve(std::malloc(size), size); }

void* operator new(std::size_t size, std::align_val_t alignment) {
  const auto step = static_cast<std::size_t>(alignment);
  size = (size + step - 1) & ~(step - 1);
  return or_from_reserve(std::aligned_alloc(step, size), size);
}

void operator delete(void* block) noexcept {
  if (!softhca::preload::reserve.give_back(block)) std::free(block);
}
void operator delete(void* block, std::size_t) noexcept { operator delete(block); }
void operator delete(void* block, std::align_val_t) noexcept { operator delete(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept {
  operator delete(block);
}
#endif
