#pragma once

#include <atomic>
#include <vector>

#include "core/memory/key_cache.hpp"

namespace softhca::transport {

/// Of an atomic.
inline constexpr std::uint32_t kWordSize = sizeof(std::uint64_t);

/// A shard's way to registered memory. It checks the key for every copy, since a key can be revoked
/// in the middle of a message.
///
/// Another thread can stop it between two copies, in order to move pages. That thread may be inside
/// malloc(), so it cannot wait for the shard's lock, whose holder may be waiting for malloc(). A
/// copy neither allocates nor waits for any lock that is held outside a copy.
class DmaEngine final : private KeyTable::Watcher {
 public:
  explicit DmaEngine(KeyTable& keys) : keys_{keys} { keys.add_watcher(*this); }
  DmaEngine(const DmaEngine&) = delete;
  DmaEngine& operator=(const DmaEngine&) = delete;
  ~DmaEngine() override { keys_.remove_watcher(*this); }

  /// Why the latest of the calls below that returned false did so.
  const Cause& cause() const { return cause_; }

  [[nodiscard]] bool check(const Access& access);

  /// Checks all of `access`, and copies the part that begins `skipped` bytes into it. `copier`
  /// may be null.
  [[nodiscard]] bool read(const Access& access, std::uint64_t skipped, MutableBytes into,
                          Copier* copier = nullptr) {
    return read_cached(access, skipped, into, copier) ||
           read_uncached(access, skipped, into, copier);
  }
  [[nodiscard]] bool write(const Access& access, std::uint64_t skipped, Bytes from) {
    return write_cached(access, skipped, from) || write_uncached(access, skipped, from);
  }

  // The first halves of those two. They fail with no cause if the key is not in the cache, or if
  // anything is wrong.
  [[nodiscard]] bool read_cached(const Access& access, std::uint64_t skipped, MutableBytes into,
                                 Copier* copier) {
    return use_cached(access, [=](const std::uint8_t* memory) {
      return copier != nullptr ? copier->copy(into, memory + skipped)
                               : guarded_copy(into.data(), memory + skipped, into.size());
    });
  }
  [[nodiscard]] bool write_cached(const Access& access, std::uint64_t skipped, Bytes from) {
    return use_cached(access, [=](std::uint8_t* memory) {
      return guarded_copy(memory + skipped, from.data(), from.size());
    });
  }

  [[nodiscard]] bool apply(const Access& word, const AtomicOperation& operation,
                           std::uint64_t& found) {
    return use_cached(word,
                      [&](std::uint8_t* memory) {
                        const auto both = word.address | reinterpret_cast<std::uintptr_t>(memory);
                        return both % kWordSize == 0 && operation.apply(memory, found);
                      }) ||
           apply_uncached(word, operation, found);
  }

  /// Writes the word in one store.
  [[nodiscard]] bool write_word(const Access& word, Bytes value);

  /// Adds the places where the memory is now to `extents`. Fails if the region has lost any.
  [[nodiscard]] bool locate(const Access& access, std::vector<MutableBytes>& extents);

  // For the thread that moves pages. Between pause() and is_busy() it must have every processor
  // execute a memory barrier, which spares each copy one.

  void pause() { hindrances_ |= kPaused; }
  /// A copy that a signal handler has interrupted on this thread could never be waited for.
  bool is_busy() const {
    const void* user = user_.load(std::memory_order_acquire);
    return user != nullptr && user != __builtin_thread_pointer();
  }
  void resume() {
    hindrances_ = kCacheIsStale;
    hindrances_.notify_all();
  }

 private:
  static constexpr int kPaused = 1;
  static constexpr int kCacheIsStale = 2;

  void on_revocation() override { hindrances_ |= kCacheIsStale; }

  // No page moves between these two.
  bool try_start() {
    user_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return hindrances_.load(std::memory_order_acquire) == 0;
  }
  void finish() { user_.store(nullptr, std::memory_order_release); }

  template <typename Copy>
  bool use_cached(const Access& access, Copy copy) {
    bool is_done = false;
    if (try_start()) [[likely]]
      is_done = cache_.use(access, copy);
    finish();
    return is_done;
  }

  bool read_uncached(Access access, std::uint64_t skipped, MutableBytes into, Copier* copier);
  bool write_uncached(Access access, std::uint64_t skipped, Bytes from);
  bool apply_uncached(Access word, AtomicOperation operation, std::uint64_t& found);
  void add_to_cache(const Access& access);

  /// Calls `copy`, during which no page moves.
  template <typename Copy>
  bool run(Copy copy);
  void wait_and_start();
  /// If the key allows `access`, returns `action(region, offset of the first byte)`.
  template <typename Action>
  bool use(const Access& access, Action action);
  template <typename Copy>
  bool use_word(const Access& word, Copy copy);

  // These return false.
  [[gnu::cold]] bool fail(const Cause& cause);
  [[gnu::cold]] bool fail_at(const Region& region, std::uint64_t offset, std::uint64_t size);

  KeyTable& keys_;
  /// The thread that is in a copy, if any is.
  std::atomic<const void*> user_ = nullptr;
  /// What must be seen to before the next copy. A thread can sleep directly on a 32-bit word.
  std::atomic<int> hindrances_ = 0;
  KeyCache cache_;
  Cause cause_{0, {}};
};

}  // namespace softhca::transport
