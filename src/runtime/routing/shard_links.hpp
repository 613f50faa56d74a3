#pragma once

#include <algorithm>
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

  ShardLinks(Owner& owner, const Routers& routers, transport::OutgoingRings& rings, Log& log,
             std::uint16_t udp_port)
      : owner_{owner}, routers_{routers}, rings_{rings}, log_{log}, udp_port_{udp_port} {}

  /// Makes the link that link_to() will return. Refuses, and tells the user, if this host lacks
  /// something for it. Call with the shard unlocked; the rest needs it locked.
  Result<> prepare(const wire::Path& path, Qpn destination);

  /// For a destination that has not been prepared, such as a datagram's, this returns a provisional
  /// link, and the real one takes its place once the shard has been unlocked.
  LinkPointer link_to(const wire::Path& path, Qpn destination);
  void forget(transport::PeerId gone);
  /// For when an address may have come to this host, or left it. Queue pairs keep the links that
  /// they have.
  void forget_routes();

  /// Sends the datagrams that the links have gathered.
  void flush() {
    for (const Sender& sender : senders_) sender.udp->flush();
  }
  bool has_unsent_datagrams() const {
    return std::ranges::any_of(senders_,
                               [](const Sender& sender) { return !sender.udp->is_empty(); });
  }
  bool use_network() const { return !senders_.empty(); }

 private:
  /// All that a route depends on. The numbers come first, as they are quick to compare.
  struct RouteKey {
    adapter::Block block;
    PortNumber port;
    /// The port's, which changes if the interface is made anew.
    std::uint32_t interface;
    Gid destination;
    Gid source;

    auto operator<=>(const RouteKey&) const = default;
  };
  /// With a shard of the destination's block.
  using Destination = std::pair<RouteKey, adapter::ShardIndex>;
  struct Placeholder {
    LinkPointer link;
    Instant expiry;
  };

  /// The blocks of one socket share a link, and so a window. Each has a handle of its own on it,
  /// whose count of uses says whether any QP still leads to that block.
  struct UdpHandle {
    std::shared_ptr<UdpLink> link;
  };
  struct Sender {
    std::uint32_t interface;
    /// Whether all its packets leave by that, and not only those for link-local addresses.
    bool is_bound;
    std::unique_ptr<UdpSender> udp;
  };

  Router& router_of(const wire::Path& path) const { return *routers_[path.port - 1]; }
  RouteKey key_of(const wire::Path& path, Qpn destination) const;
  Destination destination_of(const wire::Path& path, Qpn destination) const {
    return {key_of(path, destination), adapter::shard_of(destination)};
  }
  LinkPointer find(const wire::Path& path, Qpn destination) const;
  void keep_placeholder(const Destination& destination, Placeholder placeholder);
  std::shared_ptr<UdpLink> udp_link_for(RouteKey key, UdpSender& sender,
                                        const route::OverUdp& route);
  UdpSender& sender_for(std::uint32_t interface, bool is_bound);
  void drop_idle_udp_links();
  tl::unexpected<Refusal> complain(const Refusal& refusal) const;

  // These lock the shard themselves.
  Result<> install(const wire::Path& path, Qpn destination, const route::Nowhere& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::ThroughRing& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::OverUdp& route);
  Result<> install(const wire::Path& path, Qpn destination, const route::ToGroup& route);
  Result<bool> prepare_ring(Qpn destination, const Directory::Channel& peer);
  Result<UdpSender*> prepare_sender(wire::Path path, bool is_bound);
  void replace(const wire::Path& path, Qpn destination,
               const std::shared_ptr<ProvisionalLink>& provisional);
  void look_up_members(GroupLink& link, const wire::Path& path, GroupLink::Branches branches);

  Owner& owner_;
  const Routers& routers_;
  transport::OutgoingRings& rings_;
  Log& log_;
  std::uint16_t udp_port_;

  std::vector<Sender> senders_;
  /// Those that lead through `rings_`.
  std::set<RouteKey> ring_routes_;
  std::map<RouteKey, std::shared_ptr<UdpHandle>> udp_links_;
  std::size_t udp_links_in_use_ = 0;
  std::map<RouteKey, LinkPointer> group_links_;
  std::map<Destination, Placeholder> placeholders_;
};

}  // namespace softhca::runtime
