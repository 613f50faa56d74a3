#include "core/cm/prober.hpp"

namespace softhca::cm {

void Prober::add(const Peer& peer, CommId id, Instant now) {
  Rotation& rotation = peers_[peer];
  if (rotation.ids.empty()) timers_.set(peer, now + kInterval);
  rotation.ids.insert(id);
}

void Prober::remove(const Peer& peer, CommId id) {
  const auto found = peers_.find(peer);
  found->second.ids.erase(id);
  if (!found->second.ids.empty()) return;
  peers_.erase(found);
  timers_.set(peer, kNever);
}

std::optional<CommId> Prober::next_of(const Peer& peer) {
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return std::nullopt;
  auto& [ids, last] = found->second;
  const auto next = ids.upper_bound(last);
  return last = next == ids.end() ? *ids.begin() : *next;
}

std::optional<CommId> Prober::pop_due(Instant now) {
  const std::optional<Peer> peer = timers_.pop_due(now);
  if (!peer) return std::nullopt;
  timers_.set(*peer, now + kInterval);
  return next_of(*peer);
}

}  // namespace softhca::cm
