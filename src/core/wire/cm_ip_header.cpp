#include "core/wire/cm_ip_header.hpp"

#include <algorithm>

namespace softhca::wire {
namespace {

constexpr std::size_t kCmSourceOffset = 4;
constexpr std::size_t kCmDestinationOffset = 20;

// Here an IPv4 address follows twelve zero bytes, without the ffff of a GID.

Gid load_cm_address(const std::uint8_t* from, bool is_ipv4) {
  return is_ipv4 ? Gid::from_ipv4(load_be32(from + Gid::kIpv4Offset)) : Gid::from_bytes(from);
}

void store_cm_address(std::uint8_t* to, const Gid& address) {
  std::ranges::copy(address.bytes, to);
  if (address.is_ipv4()) std::fill_n(to, Gid::kIpv4Offset, 0);
}

}  // namespace

std::optional<CmService> CmService::from_id(std::uint64_t service_id) {
  for (const auto space : {PortSpace::kTcp, PortSpace::kUdp, PortSpace::kIb, PortSpace::kIpoib}) {
    const CmService service{space, static_cast<std::uint16_t>(service_id)};
    if (service.id() == service_id) return service;
  }
  return std::nullopt;
}

std::optional<CmIpHeader> CmIpHeader::parse(Bytes private_data) {
  if (private_data.size() < kSize || private_data[0] != 0) return std::nullopt;
  const int ip_version = private_data[1] >> 4;
  if (ip_version != 4 && ip_version != 6) return std::nullopt;
  return CmIpHeader{
      .source = load_cm_address(&private_data[kCmSourceOffset], ip_version == 4),
      .destination = load_cm_address(&private_data[kCmDestinationOffset], ip_version == 4),
      .source_port = load_be16(&private_data[2])};
}

void CmIpHeader::write(std::span<std::uint8_t, kSize> to) const {
  to[0] = 0;
  to[1] = source.is_ipv4() ? 0x40 : 0x60;
  store_be16(&to[2], source_port);
  store_cm_address(&to[kCmSourceOffset], source);
  store_cm_address(&to[kCmDestinationOffset], destination);
}

}  // namespace softhca::wire
