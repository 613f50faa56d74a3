#pragma once

#include "core/base/time.hpp"
#include "runtime/directory/port_claims.hpp"
#include "runtime/links/udp/udp_receiver.hpp"
#include "runtime/observe/faults.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/routing/routing_table.hpp"

namespace softhca::runtime {

/// A real host, as the connection manager (CM) sees it. Not thread-safe.
class CmEnvironment final : public cm::Environment {
 public:
  /// `fabric` is the lock table of our user and fabric.
  CmEnvironment(const Settings& settings, Port& port, const Faults& faults, UdpReceiver& udp,
                Log& log, const LockTable& fabric, cm::Owner self);

  /// The claims of our user and fabric.
  const PortClaims& ports() const { return fabric_; }
  bool is_local(const Gid& address) { return address.is_loopback() || port_.index_of(address); }

  Result<cm::Attachment> attach(const Gid& address) override;
  Result<cm::Route> find_route(const Gid& source, const cm::Endpoint& destination) override;
  bool resolve_neighbour(const cm::Route& route) override;
  void expect_requests(const Gid& address) override;
  Result<> require_other_hosts(const Gid& address) override;
  bool claim(const cm::Binding& binding) override;
  void release(const cm::Binding& binding) override;
  void count_dropped_request() override { port_.count_discard(true); }
  void on_waiting_for_listener() override;
  void explain(const std::string& text) override;

 private:
  bool is_for_other_hosts(const Gid& address) const;
  bool claim_on_host(const cm::Binding& binding);
  tl::unexpected<Refusal> refuse_aloud(int error, std::string reason) const;

  const Settings& settings_;
  Port& port_;
  const Faults& faults_;
  UdpReceiver& udp_;
  Log& log_;
  RoutingTable routes_;
  Instant explained_until_{};

  // A client on this host finds a listener of its own user and fabric, so those share one set of
  // ports. A client on another host cannot name a user, so a binding that it could reach is also
  // claimed against every user who has the same UDP port.
  PortClaims fabric_;
  /// The reachable bindings of any user whose fabric has the name of ours.
  PortClaims same_name_;
  /// The reachable bindings of any user and fabric.
  PortClaims host_;
};

}  // namespace softhca::runtime
