#pragma once

#include "core/cm/environment.hpp"
#include "runtime/device/device.hpp"

namespace softhca::runtime {

/// Decides which port of which device each address of the host belongs to, for rdma_cm. Any thread
/// may call it.
///
/// A port whose own interface has the address comes first, and among those a rail. Among equals it
/// is the first in the profile, until its device is removed: the next then takes over for good.
class CmPorts {
 public:
  CmPorts(const Devices& devices, HostNetwork& network) : devices_{devices}, network_{network} {}

  /// The device may be one that has been removed, if no other is as good.
  std::optional<PortRef> find(const Gid& address) const;
  /// For counting a packet, which need not be for any port's address.
  Port& find_or_first(const Gid& address) const;
  /// As in cm::Environment.
  Result<cm::Attachment> attach(const Gid& address) const;
  Gid gid_for(const Gid& address) const;

  bool is_local(const Gid& address) const;
  /// Whether `port`, at its address `own`, is joined to another address of this host.
  bool reaches(const PortRef& port, const Gid& own, const Gid& other) const;
  bool hears_other_hosts() const;

  void note_removal(const Device& device) { removals_[device.profile().device_index] = ++count_; }

 private:
  std::optional<PortRef> choose(const Gid& address) const;

  const Devices& devices_;
  HostNetwork& network_;
  /// For each device, `count_` as of its latest removal.
  std::array<std::atomic<std::uint32_t>, adapter::kMostDevices> removals_{};
  std::atomic<std::uint32_t> count_ = 0;
};

}  // namespace softhca::runtime
