#pragma once

#include <variant>

#include "core/transport/link.hpp"
#include "runtime/links/udp/udp_receiver.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

/// The ways in which a port's packets can reach a QP.
namespace route {
/// Packets vanish, as they do on a real network.
struct Nowhere {
  transport::PeerState peer_state;
};
struct ThroughRing {
  Directory::Channel peer;
};
struct OverUdp {
  /// Null unless the peer is on this host.
  Directory::Channel peer;
  std::uint32_t window_bytes;
};
struct ToGroup {
  bool reaches_other_hosts;
};
}  // namespace route
using Route = std::variant<route::Nowhere, route::ThroughRing, route::OverUdp, route::ToGroup>;

/// Decides how a port reaches a destination. That may read the host's interfaces and wait for other
/// processes, so it is done on the control path, with no shard locked.
class Router {
 public:
  Router(LinkMode mode, Port& port, Directory& directory, UdpReceiver& udp, Log& log)
      : mode_{mode}, port_{port}, directory_{directory}, udp_{udp}, log_{log} {}

  /// Refuses, and tells the user, if this host lacks something that the route needs.
  Result<Route> resolve(const wire::Path& path, Qpn destination);
  /// The process that has `destination`, or null if there is none.
  Result<Directory::Channel> reach(Qpn destination);
  /// The shards of this host that have members of `group`, and hear what `source` sends to it.
  std::vector<Qpn> members_of(const Gid& group, const Gid& source);
  /// Whether the port's netdev lets its address `source` talk with another address of this host.
  bool reaches_within_host(const Gid& source, const Gid& destination) const;

  /// Opens the UDP port, if datagrams may come through it.
  void expect_datagrams();
  /// Opens it if resolve() would, for a caller that will hold a lock by then.
  void expect_peer(const Gid& address);

  const Port& port() const { return port_; }
  UdpReceiver& udp() const { return udp_; }

 private:
  Result<Route> over_udp(Qpn destination, bool is_local);
  bool uses_ring_to(const std::optional<HostAddress>& local) const;
  bool is_cut_off(const HostAddress& from, const HostAddress& to, adapter::Block block);
  bool hears_group(adapter::Block block, const HostAddress& source);

  LinkMode mode_;
  Port& port_;
  Directory& directory_;
  UdpReceiver& udp_;
  Log& log_;
};

/// One for each port of a device, in the order of their numbers.
using Routers = std::vector<std::unique_ptr<Router>>;

}  // namespace softhca::runtime
