#include "core/memory/dma_engine.hpp"

namespace softhca::transport {

[[gnu::cold, gnu::noinline]] void DmaEngine::wait_and_start() {
  do {
    user_.store(nullptr, std::memory_order_release);
    is_paused_.wait(1);
  } while (!try_start());
}

template <typename Copy>
Checked<> DmaEngine::transfer_word(const Access& word, Copy copy) {
  if (word.address % word.length != 0) return because(cause::MisalignedAtomic{word.address});
  return keys_.use(word, [&](Region& region, std::uint64_t offset) -> Checked<> {
    // A region's address for peers need not have the alignment of its memory.
    const std::uintptr_t memory = region.address() + offset;
    if (memory % word.length != 0) return because(cause::MisalignedAtomic{word.address});
    if (run([&] { return copy(region, offset); })) return {};
    return because(cause::MemoryUnmapped{memory, word.length});
  });
}

Checked<std::uint64_t> DmaEngine::apply(const Access& word, const AtomicOperation& operation) {
  std::uint64_t found = 0;
  SOFTHCA_TRY(transfer_word(word, [&](Region& region, std::uint64_t offset) {
    return region.apply(offset, operation, found);
  }));
  return found;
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
