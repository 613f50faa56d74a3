#include "core/memory/key_table.hpp"

#include <algorithm>

#include "core/base/mix.hpp"

namespace softhca::transport {
namespace {

constexpr std::uint32_t kRemoteRights = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                        IBV_ACCESS_REMOTE_ATOMIC | kAccessFlushGlobal |
                                        kAccessFlushPersistent;

/// A freed slot waits behind this many others, so that a stale key is slow to come back to life.
constexpr std::size_t kQuarantinedSlots = 1024;

/// The multiplicative inverse of an odd number modulo 2^32, by Newton's method.
std::uint32_t inverse_of(std::uint32_t odd) {
  std::uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

Checked<> check_domain(Key key, const Grant& grant, const Accessor& who) {
  if (grant.domain == who.domain) return {};
  return because(cause::OtherDomain{key.value(), static_cast<std::uint32_t>(grant.domain),
                                    static_cast<std::uint32_t>(who.domain)});
}

}  // namespace

KeyTable::KeyTable(std::uint64_t seed)
    : mask_(mix(seed) % kCapacity),
      scramble_{static_cast<std::uint32_t>(mix(seed) >> 32) | 1},
      unscramble_{inverse_of(scramble_)},
      secret_{mix(~seed)} {}

void KeyTable::add_watcher(Watcher& watcher) {
  const std::scoped_lock lock{mutex_};
  watchers_.push_back(&watcher);
}

void KeyTable::remove_watcher(Watcher& watcher) {
  const std::scoped_lock lock{mutex_};
  std::erase(watchers_, &watcher);
}

void KeyTable::set_surroundings(std::string_view device, std::vector<const KeyTable*> of_process,
                                bool has_distinct_keys) {
  device_ = cause::NameFact::of(device);
  tables_of_process_ = std::move(of_process);
  has_distinct_keys_ = has_distinct_keys;
}

/// The tag and the bits of the index above the slot look random, but can be worked out again, so no
/// former key needs a record. Programs take 0 and -1 to mean "no key", so the top bits are never
/// all equal.
Key KeyTable::draw_key(std::uint32_t slot, std::uint32_t draw) const {
  const std::uint64_t bits = mix(secret_ ^ (std::uint64_t{slot} << 32 | draw));
  const std::uint32_t low_bits = (slot * scramble_ % kCapacity) ^ mask_;
  const std::uint32_t high_bits = 1 + (bits >> 8) % (kMask24 / kCapacity - 1);
  return Key{high_bits * kCapacity | low_bits, static_cast<std::uint8_t>(bits)};
}

Result<KeyTable::Entry*> KeyTable::allocate(Use use) {
  std::uint32_t slot = slots_used_;
  if (slots_used_ < kCapacity && free_slots_.size() < kQuarantinedSlots) {
    ++slots_used_;
  } else if (!free_slots_.empty()) {
    slot = free_slots_.front();
    free_slots_.pop_front();
  } else {
    return refuse(ENOMEM, refusal::TooMany{"memory key", kCapacity});
  }

  Entry& entry = entries_[slot];
  entry.former_key = entry.key;
  entry.use = use;
  do {
    entry.key = draw_key(slot, entry.draws++);
  } while (entry.key == entry.former_key);
  return &entry;
}

Result<Key> KeyTable::add_region(const Grant& grant) {
  const std::scoped_lock lock{mutex_};
  return allocate(Use::kRegion).map([&](Entry* entry) {
    entry->grant = grant;
    entry->published.store(published_form(entry->key), std::memory_order_release);
    return entry->key;
  });
}

Result<Key> KeyTable::add_window(PdId domain, ibv_mw_type type) {
  const std::scoped_lock lock{mutex_};
  return allocate(type == IBV_MW_TYPE_1 ? Use::kWindow1 : Use::kWindow2).map([&](Entry* entry) {
    entry->grant = {.domain = domain};
    return entry->key;
  });
}

Result<> KeyTable::revoke(Key key) {
  const std::scoped_lock lock{mutex_};
  Entry& entry = entry_for(key);
  if (entry.windows != 0) {
    return refuse(EBUSY, refusal::InUse{"memory region", entry.windows, "bound window"});
  }
  unbind(entry);
  entry.use = Use::kRevoked;
  entry.is_alias_used = nullptr;
  entry.published.store(0, std::memory_order_release);
  for (Watcher* watcher : watchers_) watcher->on_revocation();
  return {};
}

void KeyTable::release(Key key) {
  const std::scoped_lock lock{mutex_};
  free_slots_.push_back(slot_of(key));
}

void KeyTable::republish(Key key, const Grant& grant) {
  const std::scoped_lock lock{mutex_};
  Entry& entry = entry_for(key);
  entry.use = Use::kRegion;
  entry.grant = grant;
  entry.published.store(published_form(key), std::memory_order_release);
}

void KeyTable::unbind(Entry& window) {
  if (window.is_bound) --entry_for(window.region).windows;
  window.is_bound = false;
}

void KeyTable::accept_alias(Key window, std::atomic<bool>& is_used) {
  const std::scoped_lock lock{mutex_};
  Entry& entry = entry_for(window);
  if (entry.use == Use::kWindow2) entry.is_alias_used = &is_used;
}

Key KeyTable::without_alias(Key key) const {
  const Entry& entry = entry_for(key);
  if (entry.is_alias_used == nullptr || key != alias_of(entry.key)) return key;
  *entry.is_alias_used = true;
  return entry.key;
}

/// The live region or bound window that has exactly this key.
Checked<KeyTable::Entry*> KeyTable::find(Key key) const {
  key = without_alias(key);
  Entry& entry = entry_for(key);
  const bool is_window = entry.use == Use::kWindow1 || entry.use == Use::kWindow2;
  if (entry.key == key && (entry.use == Use::kRegion || entry.is_bound)) return &entry;
  if (is_window && entry.key.index() == key.index()) {
    return because(cause::WindowNotBound{key.value()});
  }
  return because(cause_of_absence(key));
}

Cause KeyTable::cause_of_absence(Key key) const {
  const Entry& entry = entry_for(key);
  const cause::DeregisteredKey stale{key.value()};
  if (key != Key{} && (entry.key == key || entry.former_key == key)) return stale;
  if (has_distinct_keys_ && has_region(other_form_of(key)))
    return cause::SwappedKey{key.value(), 0};
  for (const KeyTable* other : tables_of_process_) {
    if (other != this && other->has_region(key)) {
      return cause::KeyOfOtherDevice{key.value(), other->device_, device_};
    }
  }
  if (has_region(Key{__builtin_bswap32(key.value())})) return cause::UnknownKey{key.value(), 0, 1};

  // A slot has 3,584 keys, and has had every one long before this many draws.
  constexpr std::uint32_t kMostDrawsTried = 1 << 16;
  const std::uint32_t slot = slot_of(key);
  for (std::uint32_t draw = 0; draw < std::min(entry.draws, kMostDrawsTried); ++draw) {
    if (draw_key(slot, draw) == key) return stale;
  }
  return cause::UnknownKey{key.value()};
}

/// Puts a cause in the terms of the request. The key is the first fact of every cause here.
Cause KeyTable::as_posted(const Cause& cause, const Access& access) const {
  const bool is_local = (access.rights & kRemoteRights) == 0;
  const std::uint32_t key = (is_local ? lkey_of(access.key) : access.key).value();
  if (cause.as<cause::SwappedKey>()) return cause::SwappedKey{key, is_local ? 1U : 0U};
  if (const auto unknown = cause.as<cause::UnknownKey>()) {
    return cause::UnknownKey{key, access.address, unknown->is_byte_swapped};
  }
  Cause::Words words = cause.words();
  words.front() = key;
  return {cause.number(), words};
}

Checked<const Grant*> KeyTable::find_grant(Key key, std::uint32_t rights,
                                           const Accessor& who) const {
  const auto found = find(key);
  SOFTHCA_TRY(found);
  const Entry& entry = **found;
  if (entry.is_bound && (rights & kRemoteRights) == 0) {
    return because(cause::WindowAsLocalKey{key.value()});
  }
  SOFTHCA_TRY(check_domain(key, entry.grant, who));
  if (entry.use == Use::kWindow2 && entry.bound_qp != who.qp) {
    return because(cause::WindowOfOtherQp{key.value(), entry.bound_qp.value(), who.qp.value()});
  }
  if ((rights & ~entry.grant.access) != 0) {
    return because(cause::MissingRight{key.value(), rights, entry.grant.access});
  }
  return &entry.grant;
}

Checked<const Grant*> KeyTable::grant_allowing(const Access& access) const {
  const auto grant = find_grant(access.key, access.rights, access.who);
  if (!grant) return because(as_posted(grant.error(), access));
  if (allows(**grant, access)) return grant;
  const cause::OutOfBounds outside{0, access.address, access.length, (*grant)->start,
                                   (*grant)->length};
  return because(as_posted(outside, access));
}

Checked<Access> KeyTable::access_to_all(Key key, std::uint32_t rights, const Accessor& who) const {
  const std::scoped_lock lock{mutex_};
  return find_grant(key, rights, who).map([&](const Grant* grant) {
    return Access{key, rights, grant->start, grant->length, who};
  });
}

Checked<Grant> KeyTable::grant_for_window(const WindowBinding& binding, const Accessor& who) const {
  const bool lets_peers_write =
      (binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const std::uint32_t needed = IBV_ACCESS_MW_BIND | (lets_peers_write ? IBV_ACCESS_LOCAL_WRITE : 0);
  const auto found = find_grant(binding.region, needed, who);
  SOFTHCA_TRY(found);
  const Grant& region = **found;
  if ((region.access & IBV_ACCESS_ZERO_BASED) != 0) {
    return because(cause::ZeroBasedBind{binding.window.value()});
  }
  if (!allows(region, {binding.region, needed, binding.address, binding.length, who})) {
    return because(cause::OutOfBounds{binding.region.value(), binding.address, binding.length,
                                      region.start, region.length});
  }
  return Grant{.start = (binding.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : binding.address,
               .length = binding.length,
               .region = region.region,
               .offset = binding.address - region.start,
               .access = binding.access & kRemoteRights,
               .domain = who.domain};
}

Checked<> KeyTable::bind(const WindowBinding& binding, const Accessor& who) {
  const std::scoped_lock lock{mutex_};
  const std::uint32_t key = binding.window.value();
  Entry& window = entry_for(binding.window);
  const bool is_type1 = window.use == Use::kWindow1;
  if ((!is_type1 && window.use != Use::kWindow2) || window.key.index() != binding.window.index()) {
    return because(cause::UnknownKey{key});
  }
  SOFTHCA_TRY(check_domain(binding.window, window.grant, who));
  if (is_type1 && (binding.access & IBV_ACCESS_ZERO_BASED) != 0) {
    return because(cause::ZeroBasedBind{key});
  }
  if (!is_type1 && window.is_bound) return because(cause::WindowStillBound{window.key.value()});
  if (binding.length == 0) {
    if (!is_type1) return because(cause::EmptyWindow{key});
    unbind(window);
    return {};
  }

  return grant_for_window(binding, who).map([&](const Grant& grant) {
    unbind(window);
    window.grant = grant;
    window.key = binding.window;
    window.is_bound = true;
    window.region = binding.region;
    window.bound_qp = who.qp;
    ++entry_for(binding.region).windows;
  });
}

Checked<> KeyTable::invalidate(Key key, const Accessor& who, Invalidator by) {
  const std::scoped_lock lock{mutex_};
  key = without_alias(key);
  Entry& window = entry_for(key);
  // A window that is not bound can be invalidated too, so both ends may do it.
  if (window.use != Use::kWindow2 || window.key != key) {
    SOFTHCA_TRY(find(key));
    return because(cause::CannotInvalidate{key.value()});
  }
  SOFTHCA_TRY(check_domain(key, window.grant, who));
  if (by == Invalidator::kPeer && window.is_bound && window.bound_qp != who.qp) {
    return because(cause::WindowOfOtherQp{key.value(), window.bound_qp.value(), who.qp.value()});
  }
  unbind(window);
  return {};
}

}  // namespace softhca::transport
