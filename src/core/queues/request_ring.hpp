#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/base/zeroed_array.hpp"

namespace softhca::transport {

/// Copies `sges` to the room after a request, and returns their total length. The first entry of an
/// empty list is given no bytes.
inline std::uint64_t copy_sges(const ibv_sge* sges, std::uint32_t count, void* room) {
  auto* stored = static_cast<ibv_sge*>(room);
  if (count == 1) [[likely]] {
    *stored = *sges;
    return stored->length;
  }
  stored->length = 0;
  std::uint64_t length = 0;
  for (; count != 0; --count) {
    stored[count - 1] = sges[count - 1];
    length += stored[count - 1].length;
  }
  return length;
}

/// The storage of a work queue: each slot is a `Request` followed by room for its scatter/gather
/// entries or inline data. Positions count up for ever and wrap at 2^32.
template <typename Request>
class RequestRing {
 public:
  RequestRing(std::uint32_t capacity, std::size_t trailing_bytes)
      : mask_{std::bit_ceil(capacity) - 1},
        stride_{sizeof(Request) + (std::max(trailing_bytes, sizeof(ibv_sge)) + 7) / 8 * 8},
        bytes_{(std::size_t{mask_} + 1) * stride_} {}

  Request& operator[](std::uint32_t position) const {
    return *reinterpret_cast<Request*>(&bytes_[std::size_t{position & mask_} * stride_]);
  }

 private:
  std::uint32_t mask_;
  std::size_t stride_;
  ZeroedArray<std::uint8_t> bytes_;
};

}  // namespace softhca::transport
