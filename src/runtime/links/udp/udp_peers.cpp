#include "runtime/links/udp/udp_peers.hpp"

#include "runtime/links/udp/udp_port.hpp"

namespace softhca::runtime {

void UdpPeers::add(Peer peer) {
  const Socket socket{peer.destination, peer.block % Directory::kSlotCount};
  // No softhca process has QPs there, and those of most other adapters are.
  if (socket.second == UdpPort::kSharedSlot) return;
  const std::scoped_lock lock{mutex_};
  if (peers_.size() > 2 * size_after_pruning_) {
    std::erase_if(peers_, [](const auto& entry) { return entry.second.handle.expired(); });
    size_after_pruning_ = peers_.size();
  }
  const Key key{socket, peer.block, peer.source};
  peers_.emplace(key, std::move(peer));
  has_changed_ = true;
}

void UdpPeers::take(const BusyNotice& notice, const wire::Path& path, Instant now) {
  const Socket socket{path.source, notice.slot};
  const std::scoped_lock lock{mutex_};
  for (auto entry = peers_.lower_bound({socket, 0, Gid{}});
       entry != peers_.end() && std::get<Socket>(entry->first) == socket; ++entry) {
    const auto& [key, peer] = *entry;
    peer.load->take(notice, now);
    if (notice.has_overflowed && peer.is_in_use()) overflowed_.try_emplace(key, peer);
  }
}

const std::vector<UdpPeers::Peer>& UdpPeers::snapshot() {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock || !has_changed_) return snapshot_;
  has_changed_ = false;
  snapshot_.clear();
  for (const auto& [key, peer] : peers_) snapshot_.push_back(peer);
  return snapshot_;
}

std::vector<UdpPeers::Peer> UdpPeers::take_overflowed() {
  std::vector<Peer> taken;
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock) return taken;
  for (auto& [key, peer] : overflowed_) taken.push_back(std::move(peer));
  overflowed_.clear();
  return taken;
}

}  // namespace softhca::runtime
