#pragma once

#include <algorithm>
#include <map>

#include "core/transport/ring/ring_link.hpp"

namespace softhca::transport {

/// The rings that one shard writes. Each is known by the first QP number of the shard that reads
/// it.
class OutgoingRings {
 public:
  /// A reader that polls takes a slot well within this.
  static constexpr Duration kPatienceWithReader = 15us;

  OutgoingRings(const Clock& clock, DeferredWork& deferred)
      : lists_{.deferred = deferred}, clock_{clock} {}

  /// Null if there is no such ring, or if its reader has failed to take it.
  std::shared_ptr<RingLink> find(Qpn reader) const {
    const auto known = rings_.find(reader);
    return known != rings_.end() && !known->second->is_refused() ? known->second : nullptr;
  }
  /// For a ring that has been handed to `peer`.
  std::shared_ptr<RingLink> add(Qpn reader, std::unique_ptr<RingPeer> peer,
                                std::shared_ptr<Ring> ring) {
    auto link = std::make_shared<RingLink>(std::move(peer), std::move(ring), clock_, lists_);
    rings_[reader] = link;
    return link;
  }
  std::shared_ptr<RingLink> find_by_id(std::uint64_t id) const {
    const auto known =
        std::ranges::find(rings_, id, [](const auto& entry) { return entry.second->id(); });
    return known != rings_.end() ? known->second : nullptr;
  }

  void forget(PeerId gone) {
    std::erase_if(rings_, [&](const auto& entry) { return entry.second->peer().id() == gone; });
    lists_.wide =
        std::ranges::count_if(rings_, [](const auto& entry) { return entry.second->is_wide(); });
  }

  void publish() {
    while (!lists_.unpublished.empty()) lists_.unpublished.pop_front()->publish();
  }
  bool has_unpublished() const { return !lists_.unpublished.empty(); }

  /// Whether any ring has lately had a request.
  bool is_awaiting() const { return !lists_.awaiting.empty(); }
  /// As RingLink::take_cursor(), for all.
  bool take_cursors(bool can_wait) {
    bool has_news = false;
    lists_.awaiting.for_each([&](RingLink& ring) { has_news |= ring.take_cursor(can_wait); });
    return has_news;
  }
  /// Call now and then, so that take_cursors() visits only the rings that are in use.
  void prune() {
    lists_.awaiting.for_each([](RingLink& ring) { ring.leave_if_idle(); });
  }

  /// Asks the reader of each ring for a doorbell. Returns whether any had yet to be asked.
  bool request_doorbells(Doorbell doorbell) {
    bool is_new = false;
    for (const auto& [reader, ring] : rings_) is_new |= ring->request_doorbell(doorbell);
    return is_new;
  }

  /// Returns whether any reader was woken.
  bool wake_idle_readers(Instant now, Duration patience = kPatienceWithReader) {
    bool woke_any = false;
    for (const auto& [reader, ring] : rings_) woke_any |= ring->wake_idle_reader(now, patience);
    return woke_any;
  }

 private:
  RingLink::Lists lists_;
  const Clock& clock_;
  std::map<Qpn, std::shared_ptr<RingLink>> rings_;
};

}  // namespace softhca::transport
