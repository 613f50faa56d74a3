// How rdma_cm puts IP addresses and ports into CM messages.
#pragma once

#include <cstdint>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/base/gid.hpp"

namespace softhca::wire {

/// Each has its own 65,536 ports, which are not those of the host's real TCP and UDP.
enum class PortSpace : std::uint16_t {
  kIpoib = 0x0002,
  kTcp = 0x0106,
  kUdp = 0x0111,
  kIb = 0x013f
};

/// A port of a port space, as a request names it in its service ID.
struct CmService {
  PortSpace space = PortSpace::kTcp;
  std::uint16_t port = 0;

  /// Empty if the service ID lies outside every port space.
  static std::optional<CmService> from_id(std::uint64_t service_id);
  std::uint64_t id() const { return static_cast<std::uint64_t>(space) << 16 | port; }

  auto operator<=>(const CmService&) const = default;
};

/// The start of the private data of a REQ or SIDR_REQ.
struct CmIpHeader {
  static constexpr std::size_t kSize = 36;

  Gid source;
  Gid destination;
  std::uint16_t source_port = 0;

  static std::optional<CmIpHeader> parse(Bytes private_data);
  void write(std::span<std::uint8_t, kSize> to) const;
};

}  // namespace softhca::wire
