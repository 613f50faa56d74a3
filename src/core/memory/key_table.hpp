#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/numbers.hpp"
#include "core/base/zeroed_array.hpp"
#include "core/errors/causes.hpp"
#include "core/errors/refusal.hpp"
#include "core/memory/region.hpp"

namespace softhca::transport {

/// A protection domain.
enum class PdId : std::uint32_t {};

/// The memory behind a key.
struct Grant {
  /// The address by which requests name the first byte.
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  Region* region = nullptr;
  /// Of the first byte in `region`. It is 0 except in a window.
  std::uint64_t offset = 0;
  std::uint32_t access = 0;
  PdId domain{};
};

/// Who asks to use a key.
struct Accessor {
  PdId domain{};
  Qpn qp;
};

/// What a request asks of a key.
struct Access {
  Key key;
  /// 0 for a local read.
  std::uint32_t rights = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  Accessor who;
};

struct WindowBinding {
  /// The window's index with its new tag.
  Key window;
  Key region;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint32_t access = 0;
};

/// LOCAL_INV comes from the owner of a window, and SEND_WITH_INV from a peer.
enum class Invalidator : std::uint8_t { kOwner, kPeer };

/// Where a region's lkey and rkey differ, it is in one bit of the tag. Numbers like 0 and -1 are
/// never keys, and stay as they are for the message about them.
constexpr Key other_form_of(Key key) {
  const std::uint32_t top_bits = key.value() >> 28;
  return top_bits != 0 && top_bits != 0xf ? Key{key.value() ^ 0x80} : key;
}

/// The regions and windows of one adapter, shared by all its shards.
///
/// Checking a region's key takes no lock. So removal has two steps: revoke(), and, once every
/// shard has finished what it was doing, release() or republish().
class KeyTable {
 public:
  static constexpr std::uint32_t kCapacity = 1 << 20;

  /// Keeps copies of grants.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    /// Called by the thread that has revoked a key.
    virtual void on_revocation() = 0;
  };

  explicit KeyTable(std::uint64_t seed);

  void add_watcher(Watcher& watcher);
  void remove_watcher(Watcher& watcher);

  /// What a wrong key is compared with, to explain it. Call before any key is used. With
  /// `has_distinct_keys`, the program's lkeys are other_form_of() the keys here.
  void set_surroundings(std::string_view device, std::vector<const KeyTable*> of_process,
                        bool has_distinct_keys);
  /// The lkey that the program has for `key`.
  Key lkey_of(Key key) const { return has_distinct_keys_ ? other_form_of(key) : key; }

  Result<Key> add_region(const Grant& grant);
  Result<Key> add_window(PdId domain, ibv_mw_type type);
  /// Refuses a region that still has windows.
  Result<> revoke(Key key);
  void release(Key key);
  void republish(Key key, const Grant& grant);

  Checked<> bind(const WindowBinding& binding, const Accessor& who);
  Checked<> invalidate(Key key, const Accessor& who, Invalidator by);

  /// For --check, which learns where a program got a window's key by handing out another form of
  /// it.
  static constexpr Key alias_of(Key key) { return Key{key.value() ^ 0x80}; }
  /// From now on the type 2 window also answers to the alias of its key, and then sets `is_used`.
  void accept_alias(Key window, std::atomic<bool>& is_used);

  /// The grant of the region that allows `access`. Null for a window's key, or if anything is
  /// wrong.
  const Grant* region_allowing(const Access& access) const {
    const Entry& entry = entry_for(access.key);
    const bool is_live =
        entry.published.load(std::memory_order_acquire) == published_form(access.key);
    return is_live && allows(entry.grant, access) ? &entry.grant : nullptr;
  }

  /// If any kind of key allows `access`, returns `action(region, offset of the first byte)`. No
  /// window is bound or invalidated meanwhile.
  template <typename Action>
  Checked<bool> use(const Access& access, Action action) const {
    const std::scoped_lock lock{mutex_};
    return grant_allowing(access).map([&](const Grant* grant) {
      return action(*grant->region, grant->offset + (access.address - grant->start));
    });
  }

  /// The access to all the memory behind `key`.
  Checked<Access> access_to_all(Key key, std::uint32_t rights, const Accessor& who) const;

 private:
  enum class Use : std::uint8_t { kNever, kRegion, kWindow1, kWindow2, kRevoked };

  struct Entry {
    /// The key of a live region, in published_form(); otherwise 0.
    std::atomic<std::uint64_t> published;
    Grant grant;
    Key key;
    /// The key that this entry had before. That of a window may have a tag of the program's.
    Key former_key;
    /// How many keys it has drawn.
    std::uint32_t draws;
    Use use;
    bool is_bound;
    /// Of a region: the windows bound to it.
    std::uint32_t windows;
    /// Of a bound window.
    Key region;
    Qpn bound_qp;
    /// Null unless the window accepts an alias.
    std::atomic<bool>* is_alias_used;
  };

  static std::uint64_t published_form(Key key) { return std::uint64_t{1} << 32 | key.value(); }

  static bool allows(const Grant& grant, const Access& access) {
    const std::uint64_t offset = access.address - grant.start;
    return grant.domain == access.who.domain && (access.rights & ~grant.access) == 0 &&
           access.address >= grant.start && offset <= grant.length &&
           access.length <= grant.length - offset;
  }

  // An index is a slot number scrambled with a secret, so that one key does not give away others.
  std::uint32_t slot_of(Key key) const { return (key.index() ^ mask_) * unscramble_ % kCapacity; }
  Entry& entry_for(Key key) const { return entries_[slot_of(key)]; }

  bool has_region(Key key) const {
    return entry_for(key).published.load(std::memory_order_acquire) == published_form(key);
  }
  Key draw_key(std::uint32_t slot, std::uint32_t draw) const;
  Cause cause_of_absence(Key key) const;
  Cause as_posted(const Cause& cause, const Access& access) const;

  Result<Entry*> allocate(Use use);
  void unbind(Entry& window);
  Key without_alias(Key key) const;
  Checked<Entry*> find(Key key) const;
  Checked<const Grant*> find_grant(Key key, std::uint32_t rights, const Accessor& who) const;
  Checked<const Grant*> grant_allowing(const Access& access) const;
  Checked<Grant> grant_for_window(const WindowBinding& binding, const Accessor& who) const;

  ZeroedArray<Entry> entries_{kCapacity};
  std::uint32_t mask_;
  std::uint32_t scramble_;
  std::uint32_t unscramble_;
  std::uint64_t secret_;
  cause::NameFact device_{};
  std::vector<const KeyTable*> tables_of_process_;
  bool has_distinct_keys_ = false;

  /// Guards windows, which requests change, and everything below.
  mutable std::mutex mutex_;
  std::uint32_t slots_used_ = 0;
  std::deque<std::uint32_t> free_slots_;
  std::vector<Watcher*> watchers_;
};

}  // namespace softhca::transport
