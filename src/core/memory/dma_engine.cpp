#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

[[gnu::cold, gnu::noinline]] void DmaEngine::wait_and_start() {
  do {
    user_.store(nullptr, std::memory_order_release);
    is_paused_.wait(1);
  } while (!try_start());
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
