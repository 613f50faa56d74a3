#pragma once

#include "core/base/time.hpp"
#include "runtime/directory/port_registry.hpp"
#include "runtime/links/udp/udp_receiver.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/routing/routing_table.hpp"

namespace softhca::runtime {

/// A real host, as the connection manager (CM) sees it. Not thread-safe.
class CmEnvironment final : public cm::Environment {
 public:
  CmEnvironment(const Settings& settings, Port& port, UdpReceiver& udp, Log& log,
                PortRegistry ports)
      : settings_{settings}, port_{port}, udp_{udp}, log_{log}, ports_{std::move(ports)} {}

  const PortClaims& ports() const { return ports_.fabric(); }
  bool is_local(const Gid& address) { return address.is_loopback() || gid_index(address); }

  std::optional<std::uint8_t> gid_index(const Gid& address) override {
    return port_.index_of(address);
  }
  ibv_mtu mtu() override { return mtu_code(port_.mtu()); }
  Result<cm::Route> find_route(const Gid& source, const cm::Endpoint& destination) override;
  bool resolve_neighbour(const cm::Route& route) override;
  void expect_requests(const Gid& address) override;
  Result<> require_other_hosts(const Gid& address) override;
  bool claim(const cm::Binding& binding) override;
  void release(const cm::Binding& binding) override { ports_.release(binding); }
  void count_dropped_request() override { port_.count_discard(true); }
  void on_waiting_for_listener() override;
  void explain(const std::string& text) override;

 private:
  bool is_for_other_hosts(const Gid& address) const;
  tl::unexpected<Refusal> refuse_aloud(int error, std::string reason) const;

  const Settings& settings_;
  Port& port_;
  UdpReceiver& udp_;
  Log& log_;
  PortRegistry ports_;
  RoutingTable routes_;
  Instant explained_until_{};
};

}  // namespace softhca::runtime
