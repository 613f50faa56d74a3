#pragma once

#include <cstdint>

namespace softhca::runtime {

/// Where a packet entered the host. Processes share the UDP sockets and pass packets on to each
/// other, so this travels with a packet until the process that it is for can judge it.
struct Ingress {
  /// For a packet that a process of this host has handed over without UDP.
  static constexpr std::uint32_t kWithinHost = 0;
  /// The kernel's index for `lo` in every network namespace.
  static constexpr std::uint32_t kLoopback = 1;
  static constexpr std::uint32_t kUnknown = UINT32_MAX;

  std::uint32_t interface = kWithinHost;
  /// As wide as `interface`, so that no padding is sent to another process.
  std::uint32_t udp_port = 0;
};

}  // namespace softhca::runtime
