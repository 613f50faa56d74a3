#include "runtime/routing/links.hpp"

#include <fmt/format.h>

#include "os/no_cancel.hpp"
#include "runtime/links/ring/ring_file.hpp"
#include "runtime/links/udp/network.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/routing/group_link.hpp"
#include "runtime/routing/void_link.hpp"

namespace softhca::runtime {

namespace {

std::shared_ptr<transport::Link> link_or_void(Result<std::shared_ptr<transport::Link>> link) {
  return link ? std::move(*link) : std::make_shared<VoidLink>(transport::PeerState::kUnknown);
}

}  // namespace

std::shared_ptr<transport::Link> Links::link_to(const wire::Path& path, Qpn destination) {
  return link_or_void(find_link(path, destination));
}

Result<> Links::prepare(const wire::Path& path, Qpn destination) {
  SOFTHCA_TRY(find_link(path, destination));
  return {};
}

Result<Links::LinkPointer> Links::find_link(const wire::Path& path, Qpn destination) {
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

Result<Links::LinkPointer> Links::ring_to(Qpn destination) {
  const adapter::Block block = adapter::block_of(destination);
  const adapter::ShardIndex shard = adapter::shard_of(destination);
  const Qpn key = adapter::first_qpn(block, shard);
  if (auto known = rings_.find(key)) return known;

  const NoCancel guard;
  const auto peer = surroundings_.directory.try_reach(block);
  if (!peer) return complain(peer.error());
  if (!*peer) return std::make_shared<VoidLink>(transport::PeerState::kGone);
  auto reader = std::make_unique<LocalPeer>(*peer, surroundings_.log);
  const auto ring = open_ring(*reader, shard);
  if (ring) return rings_.add(key, std::move(reader), *ring);
  if (ring.error().error == EPIPE || ring.error().error == ECONNRESET) {
    return std::make_shared<VoidLink>(transport::PeerState::kGone);
  }
  return complain(ring.error());
}

Result<Links::LinkPointer> Links::udp_to(const Gid& address, Qpn destination, bool is_local) {
  const NoCancel guard;
  if (const auto opened = surroundings_.network.open(); !opened) {
    surroundings_.log.notice(surroundings_.network.explain(opened.error()));
    return tl::unexpected{opened.error()};
  }
  if (const auto ready = prepare_sender(address); !ready) return complain(ready.error());

  const adapter::Block block = adapter::block_of(destination);
  std::optional<LocalPeer> local_peer;
  if (is_local) {
    const auto peer = surroundings_.directory.try_reach(block);
    if (!peer) return complain(peer.error());
    if (!*peer) return std::make_shared<VoidLink>(transport::PeerState::kGone);
    (*peer)->send(Topic::kOpenNetwork);
    local_peer.emplace(*peer, surroundings_.log);
  }
  drop_idle_udp_links();
  return udp_links_[{address, block}] = std::make_shared<UdpLink>(
             *udp_sender_, surroundings_.network.window_bytes(), std::move(local_peer));
}

/// Anyone on the network can have us make a link, by sending a packet that needs an answer.
void Links::drop_idle_udp_links() {
  constexpr std::size_t kMostIdle = 4096;
  if (udp_links_.size() < udp_links_in_use_ + kMostIdle) return;
  std::erase_if(udp_links_, [](const auto& entry) { return entry.second.use_count() == 1; });
  udp_links_in_use_ = udp_links_.size();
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
  if (!groups_directory_) {
    auto opened = GroupDirectory::open(surroundings_.directory.name_for({}));
    if (!opened) return unreachable(describe(opened.error()));
    groups_directory_ = std::make_unique<GroupDirectory>(std::move(*opened));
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
               for (const Qpn shard : groups_directory_->shards_of(group))
                 branches.push_back(link_or_void(ring_to(shard)));
               return branches;
             });
}

Links::LinkPointer Links::unreachable(const std::string& reason) const {
  surroundings_.log.notice(reason);
  return std::make_shared<VoidLink>(transport::PeerState::kUnknown);
}

tl::unexpected<Refusal> Links::complain(const Refusal& refusal) const {
  surroundings_.log.notice(describe(refusal));
  return tl::unexpected{refusal};
}

void Links::forget(transport::PeerId gone) {
  std::erase_if(udp_links_, [&](const auto& entry) { return entry.second->leads_to(gone); });
}

}  // namespace softhca::runtime
