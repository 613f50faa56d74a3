#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

[[gnu::cold, gnu::noinline]] void DmaEngine::wait_and_start() {
  do {
    user_.store(nullptr, std::memory_order_release);
    is_paused_.wait(1);
  } while (!try_start());
}

Checked<> DmaEngine::write_word(const Access& word, Bytes value) {
  return transfer_word(
      word, [&](Region& region, std::uint64_t offset) { return region.write(offset, value); });
}

Checked<> DmaEngine::persist(const Access& access,
                             const std::function<bool(MutableBytes)>& write_back) {
  return keys_.use(access, [&](Region& region, std::uint64_t start) -> Checked<> {
    const bool is_persistent = run([&] {
      for (std::uint64_t done = 0; done != access.length;) {
        const MutableBytes extent = region.extent_at(start + done, access.length - done);
        if (extent.empty() || !write_back(extent)) return false;
        done += extent.size();
      }
      return true;
    });
    if (is_persistent) return {};
    return because(cause::FlushFailed{access.address, access.length});
  });
}

}  // namespace softhca::transport
