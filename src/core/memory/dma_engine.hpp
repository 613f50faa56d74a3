#pragma once

#include <atomic>
#include <vector>

#include "core/memory/key_table.hpp"

namespace softhca::transport {

/// Of an atomic.
inline constexpr std::uint32_t kWordSize = sizeof(std::uint64_t);

/// A shard's way to registered memory. It checks the key for every copy, since a key can be revoked
/// in the middle of a message.
///
/// Another thread can stop it between two copies, in order to move pages. That thread may be inside
/// malloc(), so it cannot wait for the shard's lock, whose holder may be waiting for malloc(). A
/// copy neither allocates nor waits for any lock that is held outside a copy.
class DmaEngine {
 public:
  explicit DmaEngine(const KeyTable& keys) : keys_{keys} {}

  /// Why the latest of the calls below that returned false did so.
  const Cause& cause() const { return cause_; }

  [[nodiscard]] bool check(const Access& access) {
    return use(access, [](Region&, std::uint64_t) { return true; });
  }

  /// Checks all of `access`, and copies the part that begins `skipped` bytes into it. `copier`
  /// may be null.
  [[nodiscard]] bool read(const Access& access, std::uint64_t skipped, MutableBytes into,
                          Copier* copier = nullptr) {
    return use(access, [=, this](Region& region, std::uint64_t start) {
      const std::uint64_t offset = start + skipped;
      return run([&] { return region.read(offset, into, copier); }) ||
             fail_at(region, offset, into.size());
    });
  }

  [[nodiscard]] bool write(const Access& access, std::uint64_t skipped, Bytes from) {
    return use(access, [=, this](Region& region, std::uint64_t start) {
      const std::uint64_t offset = start + skipped;
      return run([&] { return region.write(offset, from); }) ||
             fail_at(region, offset, from.size());
    });
  }

  [[nodiscard]] bool apply(const Access& word, const AtomicOperation& operation,
                           std::uint64_t& found) {
    return use_word(word, [&](Region& region, std::uint64_t offset) {
      return region.apply(offset, operation, found);
    });
  }

  /// Writes the word in one store.
  [[nodiscard]] bool write_word(const Access& word, Bytes value);

  /// Adds the places where the memory is now to `extents`. Fails if the region has lost any.
  [[nodiscard]] bool locate(const Access& access, std::vector<MutableBytes>& extents);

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

  /// If the key allows `access`, returns `action(region, offset of the first byte)`.
  template <typename Action>
  bool use(const Access& access, Action action) {
    if (const Grant* grant = keys_.region_allowing(access)) [[likely]]
      return action(*grant->region, access.address - grant->start);
    return use_window(Access{access}, Action{action});
  }

  /// This also finds out what is wrong with any key.
  template <typename Action>
  [[gnu::cold, gnu::noinline]] bool use_window(const Access& access, const Action& action) {
    const Checked<bool> is_done = keys_.use(access, action);
    return is_done ? *is_done : fail(is_done.error());
  }

  template <typename Copy>
  bool use_word(const Access& word, Copy copy) {
    if (word.address % kWordSize != 0) return fail(cause::MisalignedAtomic{word.address});
    return use(word, [&](Region& region, std::uint64_t offset) {
      // A region's address for peers need not have the alignment of its memory.
      if ((region.address() + offset) % kWordSize != 0)
        return fail(cause::MisalignedAtomic{word.address});
      return run([&] { return copy(region, offset); }) || fail_at(region, offset, kWordSize);
    });
  }

  // These return false.
  [[gnu::cold]] bool fail(const Cause& cause);
  [[gnu::cold]] bool fail_at(const Region& region, std::uint64_t offset, std::uint64_t size);

  const KeyTable& keys_;
  /// The thread that is in a copy, if any is.
  std::atomic<const void*> user_ = nullptr;
  /// A 32-bit word, on which a thread can sleep directly.
  std::atomic<int> is_paused_ = 0;
  Cause cause_{0, {}};
};

}  // namespace softhca::transport
