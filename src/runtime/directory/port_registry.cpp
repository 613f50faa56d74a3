#include "runtime/directory/port_registry.hpp"

#include <fmt/format.h>

namespace softhca::runtime {

Result<PortRegistry> PortRegistry::join(std::string_view fabric, const Settings& settings,
                                        cm::Owner self, bool hears_other_hosts) {
  const auto table = LockTable::open(fabric);
  SOFTHCA_TRY(table);
  PortRegistry registry{*table, settings, self, hears_other_hosts};
  if (!registry.fabric_.announce_process()) {
    return system_error("lock /proc/thread-self/ns/net, which holds rdma_cm's ports");
  }
  return registry;
}

PortRegistry::PortRegistry(const LockTable& table, const Settings& settings, cm::Owner self,
                           bool hears_other_hosts)
    : hears_other_hosts_{hears_other_hosts},
      fabric_{table, self},
      same_name_{table.sibling(fmt::format("udp/{}/{}", settings.port, settings.fabric)), self},
      host_{table.sibling(fmt::format("udp/{}", settings.port)), self} {}

PortRegistry::Claim PortRegistry::claim(const cm::Binding& binding) {
  if (!fabric_.claim(binding)) return Claim::kHeldInFabric;
  if (!is_reachable(binding) || claim_on_host(binding)) return Claim::kGranted;
  fabric_.release(binding);
  return Claim::kHeldOnHost;
}

void PortRegistry::release(const cm::Binding& binding) {
  fabric_.release(binding);
  if (!is_reachable(binding)) return;
  same_name_.release(binding);
  host_.release(binding);
}

bool PortRegistry::is_reachable(const cm::Binding& binding) const {
  return hears_other_hosts_ && !binding.address.is_loopback();
}

/// Servers bind a wildcard even when all their clients are local, so one does not yield to a fabric
/// of another name. Other hosts still reach one owner: a single fabric holds the UDP port, and it
/// refuses the clients of any other.
bool PortRegistry::claim_on_host(const cm::Binding& binding) {
  if (!same_name_.claim(binding)) return false;
  const bool is_wildcard =
      binding.address.is_unspecified() && binding.use != cm::Binding::Use::kEphemeral;
  if (is_wildcard ? host_.record(binding) : host_.claim(binding)) return true;
  same_name_.release(binding);
  return false;
}

}  // namespace softhca::runtime
