#pragma once

#include <map>
#include <set>

#include "core/transport/ring/outgoing_rings.hpp"
#include "core/transport/shard.hpp"
#include "runtime/routing/group_link.hpp"
#include "runtime/routing/placeholder_links.hpp"
#include "runtime/routing/router.hpp"
#include "runtime/routing/udp_link.hpp"

namespace softhca::runtime {

/// The ways out of one shard. The data path only looks here. A link is made from a Route with the
/// shard unlocked, and then kept for every QP that has the same destination.
class ShardLinks {
 public:
  using LinkPointer = std::shared_ptr<transport::Link>;

  class Owner {
   public:
    virtual ~Owner() = default;
    /// Calls `action` with the shard locked, and then sends what has been waiting.
    virtual void run_locked(const std::function<void(transport::Shard&)>& action) = 0;
  };

  ShardLinks(Owner& owner, Router& router, transport::OutgoingRings& rings, Log& log,
             std::uint16_t udp_port)
      : owner_{owner}, router_{router}, rings_{rings}, log_{log}, udp_port_{udp_port} {}

  /// Makes the link that link_to() will return. Refuses, and tells the user, if this host lacks
  /// something for it. Call with the shard unlocked; the rest needs it locked.
  Result<> prepare(const wire::Path& path, Qpn destination);

  /// For a destination that has not been prepared, such as a datagram's, this returns a provisional
  /// link, and the real one takes its place once the shard has been unlocked.
  LinkPointer link_to(const wire::Path& path, Qpn destination);
  void forget(transport::PeerId gone);

  /// Sends the datagrams that the links have gathered.
  void flush() {
    if (udp_sender_) udp_sender_->flush();
  }
  bool has_unsent_datagrams() const { return udp_sender_ && !udp_sender_->is_empty(); }
  bool use_network() const { return udp_sender_ != nullptr; }

 private:
  /// An address, and the first QP number of a shard there.
  using Destination = std::pair<Gid, Qpn>;
  struct Placeholder {
    LinkPointer link;
    Instant expiry;
  };

  /// The blocks of one socket share a link, and so a window. Each has a handle of its own on it,
  /// whose count of uses says whether any QP still leads to that block.
  struct UdpHandle {
    std::shared_ptr<UdpLink> link;
  };
  /// A source, a destination and a block there.
  using UdpKey = std::tuple<Gid, Gid, adapter::Block>;

  LinkPointer find(const wire::Path& path, Qpn destination) const;
  void keep_placeholder(const Destination& destination, Placeholder placeholder);
  std::shared_ptr<UdpLink> udp_link_for(const wire::Path& path, adapter::Block block,
                                        const route::OverUdp& route);
  void drop_idle_udp_links();
  tl::unexpected<Refusal> complain(const Refusal& refusal) const;

  // These lock the shard themselves.
  Result<> install(const wire::Path& path, Qpn destination, const route::Nowhere& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::ThroughRing& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::OverUdp& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::ToGroup& route);
  Result<bool> prepare_ring(Qpn destination, const Directory::Channel& peer);
  Result<> prepare_sender(wire::Path path);
  void replace(const wire::Path& path, Qpn destination,
               const std::shared_ptr<ProvisionalLink>& provisional);
  void look_up_members(GroupLink& link, const Gid& group, GroupLink::Branches branches);

  Owner& owner_;
  Router& router_;
  transport::OutgoingRings& rings_;
  Log& log_;
  std::uint16_t udp_port_;

  std::unique_ptr<UdpSender> udp_sender_;
  /// The addresses of this host to which packets go through `rings_`.
  std::set<Gid> ring_addresses_;
  std::map<UdpKey, std::shared_ptr<UdpHandle>> udp_links_;
  std::size_t udp_links_in_use_ = 0;
  /// By source and group.
  std::map<std::pair<Gid, Gid>, LinkPointer> group_links_;
  std::map<Destination, Placeholder> placeholders_;
};

}  // namespace softhca::runtime
