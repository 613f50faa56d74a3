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
  /// The shards of this host that have members of `group`.
  std::vector<Qpn> members_of(const Gid& group);

  /// Opens the UDP port, if datagrams may come through it.
  void expect_datagrams();

  const Port& port() const { return port_; }
  UdpReceiver& udp() const { return udp_; }

 private:
  Result<Route> over_udp(Qpn destination, bool is_local);
  bool is_assigned(std::optional<std::uint32_t> gid_index) const;

  LinkMode mode_;
  Port& port_;
  Directory& directory_;
  UdpReceiver& udp_;
  Log& log_;
};

}  // namespace softhca::runtime
