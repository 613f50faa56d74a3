#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

template <typename Copy>
bool DmaEngine::run(Copy copy) {
  if (!try_start()) [[unlikely]]
    wait_and_start();
  const bool is_done = copy();
  finish();
  return is_done;
}

[[gnu::cold, gnu::noinline]] void DmaEngine::wait_and_start() {
  do {
    finish();
    const int seen = hindrances_.fetch_and(~kCacheIsStale);
    if ((seen & kCacheIsStale) != 0) cache_.clear();
    if ((seen & kPaused) != 0) hindrances_.wait(kPaused);
  } while (!try_start());
}

template <typename Action>
bool DmaEngine::use(const Access& access, Action action) {
  if (const Grant* grant = keys_.region_allowing(access)) [[likely]]
    return action(*grant->region, access.address - grant->start);
  // This serves windows, and finds out what is wrong with any key.
  const Checked<bool> is_done = keys_.use(access, action);
  return is_done ? *is_done : fail(is_done.error());
}

template <typename Copy>
bool DmaEngine::use_word(const Access& word, Copy copy) {
  if (word.address % kWordSize != 0) return fail(cause::MisalignedAtomic{word.address});
  return use(word, [&](Region& region, std::uint64_t offset) {
    // A region's address for peers need not have the alignment of its memory.
    if ((region.address() + offset) % kWordSize != 0)
      return fail(cause::MisalignedAtomic{word.address});
    return run([&] { return copy(region, offset); }) || fail_at(region, offset, kWordSize);
  });
}

/// The key is looked up after the start, so a revocation that this misses marks the cache again.
void DmaEngine::add_to_cache(const Access& access) {
  run([&] {
    if (const Grant* grant = keys_.region_allowing(access)) cache_.add(access.key, *grant);
    return true;
  });
}

bool DmaEngine::check(const Access& access) {
  return use(access, [](Region&, std::uint64_t) { return true; });
}

bool DmaEngine::read_uncached(Access access, std::uint64_t skipped, MutableBytes into,
                              Copier* copier) {
  add_to_cache(access);
  return use(access, [&](Region& region, std::uint64_t start) {
    const std::uint64_t offset = start + skipped;
    return run([&] { return region.read(offset, into, copier); }) ||
           fail_at(region, offset, into.size());
  });
}

bool DmaEngine::write_uncached(Access access, std::uint64_t skipped, Bytes from) {
  add_to_cache(access);
  return use(access, [&](Region& region, std::uint64_t start) {
    const std::uint64_t offset = start + skipped;
    return run([&] { return region.write(offset, from); }) || fail_at(region, offset, from.size());
  });
}

bool DmaEngine::apply_uncached(Access word, AtomicOperation operation, std::uint64_t& found) {
  add_to_cache(word);
  return use_word(word, [&](Region& region, std::uint64_t offset) {
    return region.apply(offset, operation, found);
  });
}

bool DmaEngine::write_word(const Access& word, Bytes value) {
  return use_word(
      word, [&](Region& region, std::uint64_t offset) { return region.write(offset, value); });
}

bool DmaEngine::locate(const Access& access, std::vector<MutableBytes>& extents) {
  return use(access, [&](Region& region, std::uint64_t start) {
    for (std::uint64_t done = 0; done != access.length; done += extents.back().size()) {
      MutableBytes& extent = extents.emplace_back();
      const bool is_there = run([&] {
        extent = region.extent_at(start + done, access.length - done);
        return !extent.empty();
      });
      if (!is_there) return fail(cause::FlushFailed{access.address, access.length});
    }
    return true;
  });
}

bool DmaEngine::fail(const Cause& cause) {
  cause_ = cause;
  return false;
}

bool DmaEngine::fail_at(const Region& region, std::uint64_t offset, std::uint64_t size) {
  return fail(cause::MemoryUnmapped{region.address() + offset, size});
}

}  // namespace softhca::transport
