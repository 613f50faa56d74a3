#include "host/links.hpp"

#include <fmt/format.h>

#include "host/network.hpp"
#include "host/no_cancel.hpp"
#include "host/port.hpp"
#include "host/void_link.hpp"

namespace softhca::host {

std::shared_ptr<transport::Link> Links::link_to(const wire::Path& path, Qpn destination) {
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
  const std::uint16_t port = surroundings_.settings.port;
  if (const auto opened = surroundings_.network.open(); !opened) {
    const bool is_taken = opened.error().error == EADDRINUSE;
    return unreachable(fmt::format(
        "UDP port {}: {}{}", port, describe(opened.error()),
        is_taken ? "; another user, fabric or RDMA device has it, so choose another with --port"
                 : ""));
  }
  if (!udp_sender_) {
    udp_sender_ =
        std::make_unique<UdpSender>(surroundings_.log, port, surroundings_.port.interface_index());
  }
  if (const auto ready = udp_sender_->prepare_for(address); !ready) {
    return unreachable(describe(ready.error()));
  }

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
