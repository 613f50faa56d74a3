#pragma once

#include "config/settings.hpp"
#include "core/errors/refusal.hpp"
#include "runtime/directory/port_claims.hpp"

namespace softhca::runtime {

/// Who on this host has which rdma_cm port.
///
/// A client on this host finds a listener of its own user and fabric, so those share one set of
/// ports. A client on another host cannot name a user, so a binding that it could reach is also
/// claimed against every user who has the same UDP port.
class PortRegistry {
 public:
  enum class Claim : std::uint8_t { kGranted, kHeldInFabric, kHeldOnHost };

  /// `fabric` must tell users apart as well.
  static Result<PortRegistry> join(std::string_view fabric, const Settings& settings,
                                   cm::Owner self, bool hears_other_hosts);

  Claim claim(const cm::Binding& binding);
  void release(const cm::Binding& binding);

  /// The claims of our user and fabric.
  const PortClaims& fabric() const { return fabric_; }

 private:
  PortRegistry(const LockTable& table, const Settings& settings, cm::Owner self,
               bool hears_other_hosts);

  bool is_reachable(const cm::Binding& binding) const;
  bool claim_on_host(const cm::Binding& binding);

  bool hears_other_hosts_;
  PortClaims fabric_;
  /// The reachable bindings of any user whose fabric has the name of ours.
  PortClaims same_name_;
  /// The reachable bindings of any user and fabric.
  PortClaims host_;
};

}  // namespace softhca::runtime
