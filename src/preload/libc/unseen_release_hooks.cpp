// The loader and the sanitizers' allocators map and unmap without the C library, so a region cannot
// keep the pages that they release. These hooks see to it that it never gets their successors.
#include <dlfcn.h>

#include <vector>

#include "preload/common/spare_memory.hpp"
#include "preload/interpose/loaded_libraries.hpp"
#include "preload/interpose/next_symbol.hpp"
#include "runtime/memory/pin_table.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] int __sanitizer_install_malloc_and_free_hooks(
    void (*on_malloc)(const void*, std::size_t), void (*on_free)(const void*));

namespace softhca::preload {
namespace {

void on_sanitizer_malloc(const void* block, std::size_t size) {
  // A block that is larger than this gets a new mapping, which it shares with no other.
  constexpr std::size_t kLargestSizeClass = std::size_t{128} * 1024;
  if (size <= kLargestSizeClass) return;
  runtime::PinTable::forget(PageRange::around(reinterpret_cast<std::uintptr_t>(block), size));
}

[[gnu::constructor]] void watch_sanitizer_allocator() {
  if (__sanitizer_install_malloc_and_free_hooks == nullptr) return;
  __sanitizer_install_malloc_and_free_hooks(on_sanitizer_malloc, [](const void*) {});
}

}  // namespace

SOFTHCA_HOOK int dlclose(void* library) noexcept {
  if (!runtime::PinTable::has_pinned_pages()) return SOFTHCA_NEXT(dlclose)(library);
  std::vector<PageRange> before;
  for_each_segment([&](const LoadedSegment& segment) {
    if_memory_allows([&] { before.push_back(segment.pages()); });
  });
  const int result = SOFTHCA_NEXT(dlclose)(library);
  for (const PageRange segment : before) runtime::PinTable::forget_if_unmapped(segment);
  return result;
}

}  // namespace softhca::preload
