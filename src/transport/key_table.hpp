#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <random>

#include "base/bytes.hpp"
#include "base/causes.hpp"
#include "base/numbers.hpp"
#include "base/refusal.hpp"
#include "base/zeroed_array.hpp"

namespace softhca::transport {

/// A protection domain.
enum class Domain : std::uint32_t {};

/// The memory behind a key.
struct Grant {
  /// The address by which requests name the first byte.
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  /// Where the first byte really is.
  std::uintptr_t memory = 0;
  std::uint32_t access = 0;
  Domain domain{};
  /// The null region: it reads as zeroes and discards what is written.
  bool is_null = false;
};

/// Who asks to use a key.
struct Accessor {
  Domain domain{};
  Qpn qp;
};

struct WindowBinding {
  /// The window's index with its new tag.
  Key window;
  Key region;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint32_t access = 0;
};

/// The regions and windows of one adapter, shared by all its shards.
///
/// Checking a region's key takes no lock. So removal has two steps: revoke(), and, once every
/// shard has finished what it was doing, release() or republish().
class KeyTable {
 public:
  static constexpr std::uint32_t kCapacity = 1 << 20;

  explicit KeyTable(std::uint64_t seed);

  Result<Key> add_region(const Grant& grant);
  Result<Key> add_window(Domain domain, ibv_mw_type type);
  /// Refuses a region that still has windows.
  Result<> revoke(Key key);
  void release(Key key);
  void republish(Key key, const Grant& grant);

  Checked<> bind(const WindowBinding& binding, const Accessor& who);
  Checked<> invalidate(Key key, const Accessor& who);

  /// Where `length` bytes at `address` really are; null in the null region. `rights` is 0 for a
  /// local read.
  Checked<std::uint8_t*> translate(Key key, std::uint64_t address, std::uint64_t length,
                                   std::uint32_t rights, const Accessor& who) const {
    if (const Grant* grant = region_allowing(key, address, length, rights, who.domain)) [[likely]]
      return locate(*grant, address);
    return translate_slowly(key, address, length, rights, who);
  }

  /// The same for an ordinary region alone. Null for anything else, and for any fault.
  std::uint8_t* find_in_region(Key key, std::uint64_t address, std::uint64_t length,
                               std::uint32_t rights, Domain domain) const {
    const Grant* grant = region_allowing(key, address, length, rights, domain);
    return grant != nullptr ? locate(*grant, address) : nullptr;
  }

  /// All the memory behind `key`.
  Checked<MutableBytes> translate_whole(Key key, std::uint32_t rights, const Accessor& who) const;

 private:
  enum class Use : std::uint8_t { kNever, kRegion, kWindow1, kWindow2, kRevoked };

  struct Entry {
    /// The key of a live region, in published_form(); otherwise 0.
    std::atomic<std::uint64_t> published;
    Grant grant;
    Key key;
    /// The key that this entry had before, to tell a stale key from a wrong one.
    Key former_key;
    Use use;
    bool is_bound;
    /// Of a region: the windows bound to it.
    std::uint32_t windows;
    /// Of a bound window.
    Key region;
    Qpn bound_qp;
  };

  static std::uint64_t published_form(Key key) { return std::uint64_t{1} << 32 | key.value(); }

  static bool allows(const Grant& grant, std::uint64_t address, std::uint64_t length,
                     std::uint32_t rights, Domain domain) {
    return grant.domain == domain && (rights & ~grant.access) == 0 && address >= grant.start &&
           length <= grant.length && address - grant.start <= grant.length - length;
  }

  static std::uint8_t* locate(const Grant& grant, std::uint64_t address) {
    if (grant.is_null) return nullptr;
    return reinterpret_cast<std::uint8_t*>(grant.memory + (address - grant.start));
  }

  // An index is a slot number scrambled with a secret, so that one key does not give away others.
  std::uint32_t slot_of(Key key) const { return (key.index() ^ mask_) * unscramble_ % kCapacity; }
  Entry& entry_for(Key key) const { return entries_[slot_of(key)]; }

  /// The check that takes no lock. Null unless `key` is that of a live region which allows all
  /// this.
  const Grant* region_allowing(Key key, std::uint64_t address, std::uint64_t length,
                               std::uint32_t rights, Domain domain) const {
    const Entry& entry = entry_for(key);
    const bool is_allowed =
        entry.published.load(std::memory_order_acquire) == published_form(key) &&
        allows(entry.grant, address, length, rights, domain);
    return is_allowed ? &entry.grant : nullptr;
  }

  Result<Entry*> allocate(Use use);
  void unbind(Entry& window);
  Checked<Entry*> find(Key key) const;
  Checked<const Grant*> find_grant(Key key, std::uint32_t rights, const Accessor& who) const;
  Checked<std::uint8_t*> translate_slowly(Key key, std::uint64_t address, std::uint64_t length,
                                          std::uint32_t rights, const Accessor& who) const;
  Checked<Grant> grant_for_window(const WindowBinding& binding, const Accessor& who) const;

  ZeroedArray<Entry> entries_{kCapacity};
  std::uint32_t mask_;
  std::uint32_t scramble_;
  std::uint32_t unscramble_;

  /// Guards windows, which requests change, and everything below.
  mutable std::mutex mutex_;
  std::mt19937_64 random_;
  std::uint32_t slots_used_ = 0;
  std::deque<std::uint32_t> free_slots_;
};

}  // namespace softhca::transport
