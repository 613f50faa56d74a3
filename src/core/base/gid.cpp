#include "core/base/gid.hpp"

#include <arpa/inet.h>

namespace softhca {

Gid Gid::from_ipv4(std::uint32_t address) {
  Gid gid;
  store_be16(&gid.bytes[kIpv4Offset - 2], 0xffff);
  store_be32(&gid.bytes[kIpv4Offset], address);
  return gid;
}

std::optional<Gid> Gid::parse(const std::string& text) {
  Gid gid = from_ipv4(0);
  if (inet_pton(AF_INET, text.c_str(), &gid.bytes[kIpv4Offset]) == 1) return gid;
  if (inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) == 1) return gid;
  return std::nullopt;
}

bool Gid::is_unspecified() const { return *this == Gid{} || *this == from_ipv4(0); }

bool Gid::is_loopback() const {
  if (is_ipv4()) return ipv4() >> 24 == 127;
  return load_be64(bytes.data()) == 0 && load_be64(&bytes[8]) == 1;
}

std::string Gid::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (is_ipv4()) return inet_ntop(AF_INET, &bytes[kIpv4Offset], text.data(), text.size());
  return inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

}  // namespace softhca
