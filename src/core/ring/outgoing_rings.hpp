#pragma once

#include <map>

#include "core/ring/ring_link.hpp"

namespace softhca::transport {

/// The rings that one shard writes. Each is known by the first QP number of the shard that reads
/// it.
class OutgoingRings {
 public:
  explicit OutgoingRings(const Clock& clock) : clock_{clock} {}

  /// Null if there is no such ring, or if its reader has failed to take it.
  std::shared_ptr<RingLink> find(Qpn reader) const {
    const auto known = rings_.find(reader);
    return known != rings_.end() && !known->second->is_refused() ? known->second : nullptr;
  }
  /// For a ring that has been handed to `peer`.
  std::shared_ptr<RingLink> add(Qpn reader, std::unique_ptr<RingPeer> peer,
                                std::shared_ptr<Ring> ring) {
    auto link = std::make_shared<RingLink>(std::move(peer), std::move(ring), clock_, unpublished_);
    rings_[reader] = link;
    return link;
  }
  void forget(PeerId gone) {
    std::erase_if(rings_, [&](const auto& entry) { return entry.second->peer().id() == gone; });
  }

  void publish() {
    while (!unpublished_.empty()) unpublished_.pop_front()->publish();
  }
  bool has_unpublished() const { return !unpublished_.empty(); }

  /// Returns whether any reader was woken.
  bool wake_idle_readers(Instant now) {
    bool woke_any = false;
    for (const auto& [reader, ring] : rings_) woke_any |= ring->wake_idle_reader(now);
    return woke_any;
  }

 private:
  IntrusiveList<RingLink> unpublished_;
  const Clock& clock_;
  std::map<Qpn, std::shared_ptr<RingLink>> rings_;
};

}  // namespace softhca::transport
