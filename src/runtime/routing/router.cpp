#include "runtime/routing/router.hpp"

#include "os/after_unlock.hpp"

namespace softhca::runtime {

Result<Route> Router::resolve(const wire::Path& path, Qpn destination) {
  assert(!AfterUnlock::is_shard_locked());
  if (path.destination.is_multicast()) {
    return route::ToGroup{mode_ != LinkMode::kLocal && !path.source.is_loopback() &&
                          path.source.is_ipv4() == path.destination.is_ipv4() &&
                          is_assigned(port_.find(path.source))};
  }
  const std::optional<std::uint32_t> local_index = port_.index_of(path.destination);
  if (local_index && (mode_ != LinkMode::kUdp || !is_assigned(local_index))) {
    return reach(destination).map([](const Directory::Channel& peer) -> Route {
      if (peer) return route::ThroughRing{peer};
      return route::Nowhere{transport::PeerState::kGone};
    });
  }
  if (mode_ != LinkMode::kLocal) return over_udp(destination, local_index.has_value());
  log_.notice(path.destination.to_string() + " is another host, which --link local does not reach");
  return route::Nowhere{transport::PeerState::kUnknown};
}

void Router::expect_datagrams() {
  if (!port_.hears_other_hosts() && mode_ != LinkMode::kUdp) return;
  // Local senders can still reach the QP, and whoever sends to the network will be told.
  if (const auto opened = udp_.open(); !opened) log_.trace(describe(opened.error()));
}

Result<Route> Router::over_udp(Qpn destination, bool is_local) {
  if (const auto opened = udp_.open(); !opened) {
    log_.notice(udp_.explain(opened.error()));
    return tl::unexpected{opened.error()};
  }
  if (!is_local) return route::OverUdp{nullptr, udp_.window_bytes()};
  const auto peer = reach(destination);
  SOFTHCA_TRY(peer);
  if (!*peer) return route::Nowhere{transport::PeerState::kGone};
  (*peer)->send(Topic::kOpenNetwork);
  return route::OverUdp{*peer, udp_.window_bytes()};
}

std::vector<Qpn> Router::members_of(const Gid& group) {
  const auto shards = directory_.groups().shards_of(group);
  if (!shards) log_.notice(describe(shards.error()));
  return shards.value_or(std::vector<Qpn>{});
}

Result<Directory::Channel> Router::reach(Qpn destination) {
  auto peer = directory_.reach(adapter::block_of(destination));
  if (!peer) log_.notice(describe(peer.error()));
  return peer;
}

bool Router::is_assigned(std::optional<std::uint32_t> gid_index) const {
  return gid_index && port_.entry(*gid_index).value_or(GidEntry{}).is_assigned;
}

}  // namespace softhca::runtime
