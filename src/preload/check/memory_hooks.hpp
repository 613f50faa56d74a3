// What libsofthca-check.so tells the checker. It is preloaded only with --check, so that other runs
// have no hook on free().
#pragma once

#include <atomic>
#include <cstddef>

namespace softhca::check {

enum class Release { kFreed, kUnmapped, kRemapped, kDiscarded };

/// Called just before the program gives memory up, or just after for realloc() and mremap().
using ReleaseObserver = void (*)(Release how, const void* memory, std::size_t length);

/// The library exports a variable of this type and name.
using ReleaseObserverSlot = std::atomic<ReleaseObserver>;
inline constexpr const char* kReleaseObserverSymbol = "softhca_release_observer";

}  // namespace softhca::check
