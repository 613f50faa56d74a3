#pragma once

#include <sys/mman.h>

#include "target.hpp"

namespace softhca::fuzz {

/// Memory between two areas that cannot be touched. AddressSanitizer does not see into the copy
/// routine, which is assembly; with no fault guard installed, the processor reports its overruns.
class FencedMemory {
 public:
  /// A whole number of pages on every processor.
  static constexpr std::size_t kSize = std::size_t{64} * 1024;

  explicit FencedMemory(int protection = PROT_READ | PROT_WRITE) {
    void* const all = mmap(nullptr, 3 * kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FUZZ_CHECK(all != MAP_FAILED);
    bytes_ = {static_cast<std::uint8_t*>(all) + kSize, kSize};
    FUZZ_CHECK(mprotect(bytes_.data(), kSize, protection) == 0);
  }
  ~FencedMemory() { munmap(bytes_.data() - kSize, 3 * kSize); }
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;

  MutableBytes bytes() const { return bytes_; }

  /// A copy that ends at the fence.
  MutableBytes hold(Bytes content) const {
    const MutableBytes place = bytes_.last(content.size());
    std::ranges::copy(content, place.begin());
    return place;
  }

 private:
  MutableBytes bytes_;
};

}  // namespace softhca::fuzz
