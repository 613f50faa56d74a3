#pragma once

#include <sys/mman.h>

#include <algorithm>

#include "core/base/bytes.hpp"
#include "os/raw_call.hpp"

namespace softhca {

/// Writes memory through to the files behind it, if there are any. It blocks until that is done.
inline bool write_to_files(std::span<const MutableBytes> extents) {
  return std::ranges::all_of(extents, [](MutableBytes extent) {
    const auto start = reinterpret_cast<std::uintptr_t>(extent.data());
    const std::uintptr_t lead = start % getpagesize();
    return raw_call(SYS_msync, start - lead, lead + extent.size(), MS_SYNC) == 0;
  });
}

}  // namespace softhca
