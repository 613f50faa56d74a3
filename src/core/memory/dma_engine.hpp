#pragma once

#include <atomic>
#include <vector>

#include "core/memory/key_table.hpp"

namespace softhca::transport {

/// A shard's way to registered memory. It checks the key for every copy, since a key can be revoked
/// in the middle of a message.
///
/// Another thread can stop it between two copies, in order to move pages. That thread may be inside
/// malloc(), so it cannot wait for the shard's lock, whose holder may be waiting for malloc(). A
/// copy neither allocates nor waits for any lock that is held outside a copy.
class DmaEngine {
 public:
  explicit DmaEngine(const KeyTable& keys) : keys_{keys} {}

  Checked<> check(const Access& access) const {
    return keys_.use(access, [](Region&, std::uint64_t) { return Checked<>{}; });
  }

  /// Checks all of `access`, and copies the part that begins `skipped` bytes into it. `streams` is
  /// as Link::streams().
  Checked<> read(const Access& access, std::uint64_t skipped, MutableBytes into,
                 bool streams = false) {
    return transfer(access, skipped, into.size(), [&](Region& region, std::uint64_t offset) {
      return region.read(offset, into, streams);
    });
  }
  Checked<> write(const Access& access, std::uint64_t skipped, Bytes from) {
    return transfer(access, skipped, from.size(), [&](Region& region, std::uint64_t offset) {
      return region.write(offset, from);
    });
  }

  /// Returns the value that was found.
  Checked<std::uint64_t> apply(const Access& word, const AtomicOperation& operation) {
    std::uint64_t found = 0;
    SOFTHCA_TRY(transfer_word(word, [&](Region& region, std::uint64_t offset) {
      return region.apply(offset, operation, found);
    }));
    return found;
  }
  /// Writes the word in one store.
  Checked<> write_word(const Access& word, Bytes value);
  /// Adds the places where the memory is now to `extents`. Fails if the region has lost any.
  Checked<> locate(const Access& access, std::vector<MutableBytes>& extents);

  // For the thread that moves pages. Between pause() and is_busy() it must have every processor
  // execute a memory barrier, which spares each copy one.

  void pause() { is_paused_.store(1); }
  /// A copy that a signal handler has interrupted on this thread could never be waited for.
  bool is_busy() const {
    const void* user = user_.load(std::memory_order_acquire);
    return user != nullptr && user != __builtin_thread_pointer();
  }
  void resume() {
    is_paused_.store(0);
    is_paused_.notify_all();
  }

 private:
  /// Calls `copy`, during which no page moves.
  template <typename Copy>
  bool run(Copy copy) {
    if (!try_start()) [[unlikely]]
      wait_and_start();
    const bool is_done = copy();
    user_.store(nullptr, std::memory_order_release);
    return is_done;
  }
  bool try_start() {
    user_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return is_paused_.load(std::memory_order_acquire) == 0;
  }
  void wait_and_start();

  template <typename Copy>
  Checked<> transfer(const Access& access, std::uint64_t skipped, std::uint64_t size, Copy copy) {
    return keys_.use(access, [&](Region& region, std::uint64_t start) -> Checked<> {
      if (run([&] { return copy(region, start + skipped); })) [[likely]]
        return {};
      return because(cause::MemoryUnmapped{region.address() + start + skipped, size});
    });
  }
  template <typename Copy>
  Checked<> transfer_word(const Access& word, Copy copy) {
    if (word.address % word.length != 0) return because(cause::MisalignedAtomic{word.address});
    return keys_.use(word, [&](Region& region, std::uint64_t offset) -> Checked<> {
      // A region's address for peers need not have the alignment of its memory.
      const std::uintptr_t memory = region.address() + offset;
      if (memory % word.length != 0) return because(cause::MisalignedAtomic{word.address});
      if (run([&] { return copy(region, offset); })) return {};
      return because(cause::MemoryUnmapped{memory, word.length});
    });
  }

  const KeyTable& keys_;
  /// The thread that is in a copy, if any is.
  std::atomic<const void*> user_ = nullptr;
  /// A 32-bit word, on which a thread can sleep directly.
  std::atomic<int> is_paused_ = 0;
};

/// The payload of a packet of one piece: inline data, or registered memory.
class Payload {
 public:
  Payload() = default;
  explicit Payload(Bytes data) : data_{data.data()}, size_(data.size()) {}
  /// `access` must outlive this.
  Payload(DmaEngine& dma, const Access& access)
      : dma_{&dma}, access_{&access}, size_(access.length) {}

  std::uint32_t size() const { return size_; }
  [[nodiscard]] bool copy_to(std::uint8_t* packet) const {
    return dma_ != nullptr ? dma_->read(*access_, 0, {packet, size_}).has_value()
                           : guarded_copy(packet, data_, size_);
  }

 private:
  DmaEngine* dma_ = nullptr;
  const Access* access_ = nullptr;
  const std::uint8_t* data_ = nullptr;
  std::uint32_t size_ = 0;
};

}  // namespace softhca::transport
