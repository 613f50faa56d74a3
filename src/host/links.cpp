#include "host/links.hpp"

#include <fmt/format.h>

#include "host/group_link.hpp"
#include "host/network.hpp"
#include "host/no_cancel.hpp"
#include "host/port.hpp"
#include "host/void_link.hpp"

namespace softhca::host {

std::shared_ptr<transport::Link> Links::link_to(const wire::Path& path, Qpn destination) {
  if (path.destination.is_multicast()) return group_link(path);
  const adapter::Block block = adapter::block_of(destination);
  if (const auto known = udp_links_.find({path.destination, block}); known != udp_links_.end()) {
    return known->second;
  }

  const auto local_index = surroundings_.port.index_of(path.destination);
  const LinkMode mode = surroundings_.settings.link;
  if (local_index && (mode != LinkMode::kUdp || !is_assigned(local_index))) {
    return ring_to(destination);
  }
  if (mode == LinkMode::kLocal) {
    return unreachable(fmt::format("{} is another host, which --link local does not reach",
                                   path.destination.to_string()));
  }
  return udp_to(path.destination, destination, local_index.has_value());
}

bool Links::is_assigned(std::optional<std::uint32_t> gid_index) const {
  return gid_index && surroundings_.port.entry(*gid_index).value_or(GidEntry{}).is_assigned;
}

Links::LinkPointer Links::ring_to(Qpn destination) {
  const adapter::Block block = adapter::block_of(destination);
  const adapter::ShardIndex shard = adapter::shard_of(destination);
  const Qpn key = adapter::first_qpn(block, shard);
  if (const auto known = rings_.find(key); known != rings_.end()) return known->second;

  const NoCancel guard;
  const std::shared_ptr<Peer> peer = surroundings_.switchboard.reach(block);
  if (!peer && (errno == EMFILE || errno == ENFILE)) {
    return unreachable("cannot reach a local peer: there are too many open files");
  }
  if (!peer) return std::make_shared<VoidLink>(transport::PeerState::kGone);
  const auto link = RingLink::open({peer, surroundings_.log}, shard, unpublished_);
  if (link) return rings_[key] = *link;
  if (link.error().error == EPIPE) return std::make_shared<VoidLink>(transport::PeerState::kGone);
  return unreachable(describe(link.error()));
}

Links::LinkPointer Links::udp_to(const Gid& address, Qpn destination, bool is_local) {
  const NoCancel guard;
  if (const auto opened = surroundings_.network.open(); !opened) {
    return unreachable(surroundings_.network.explain(opened.error()));
  }
  if (const auto ready = prepare_sender(address); !ready)
    return unreachable(describe(ready.error()));

  const adapter::Block block = adapter::block_of(destination);
  std::optional<LocalPeer> local_peer;
  if (is_local) {
    const std::shared_ptr<Peer> peer = surroundings_.switchboard.reach(block);
    if (!peer) return std::make_shared<VoidLink>(transport::PeerState::kGone);
    peer->send(Topic::kOpenNetwork);
    local_peer.emplace(peer, surroundings_.log);
  }
  return udp_links_[{address, block}] = std::make_shared<UdpLink>(
             *udp_sender_, surroundings_.network.window_bytes(), std::move(local_peer));
}

Result<> Links::prepare_sender(const Gid& address) {
  if (!udp_sender_) {
    udp_sender_ = std::make_unique<UdpSender>(surroundings_.log, surroundings_.settings.port,
                                              surroundings_.port.interface_index());
  }
  return udp_sender_->prepare_for(address);
}

Links::LinkPointer Links::group_link(const wire::Path& path) {
  constexpr std::size_t kMostGroupsKept = 1024;
  const std::pair key{path.source, path.destination};
  if (const auto known = group_links_.find(key); known != group_links_.end()) return known->second;

  const NoCancel guard;
  if (!directory_) {
    auto opened = GroupDirectory::open(surroundings_.switchboard.name_for({}));
    if (!opened) return unreachable(describe(opened.error()));
    directory_ = std::make_unique<GroupDirectory>(std::move(*opened));
  }
  GroupLink::Branches to_network;
  if (surroundings_.settings.link != LinkMode::kLocal && !path.source.is_loopback() &&
      path.source.is_ipv4() == path.destination.is_ipv4() &&
      is_assigned(surroundings_.port.find(path.source))) {
    const auto ready = prepare_sender(path.destination);
    to_network.push_back(ready ? std::make_shared<UdpLink>(*udp_sender_, 0, std::nullopt)
                               : unreachable(describe(ready.error())));
  }

  if (group_links_.size() == kMostGroupsKept) group_links_.clear();
  return group_links_[key] =
             std::make_shared<GroupLink>([this, to_network, group = path.destination] {
               GroupLink::Branches branches = to_network;
               for (const Qpn shard : directory_->shards_of(group))
                 branches.push_back(ring_to(shard));
               return branches;
             });
}

Links::LinkPointer Links::unreachable(const std::string& reason) const {
  surroundings_.log.notice(reason);
  return std::make_shared<VoidLink>(transport::PeerState::kUnknown);
}

bool Links::nudge_idle_readers(Instant now) {
  bool woke_any = false;
  for (const auto& [first_qp, ring] : rings_) woke_any |= ring->nudge_if_ignored(now);
  return woke_any;
}

void Links::forget(const Peer& gone) {
  std::erase_if(rings_, [&](const auto& entry) { return &entry.second->peer() == &gone; });
  std::erase_if(udp_links_, [&](const auto& entry) { return entry.second->leads_to(gone); });
}

}  // namespace softhca::host
