#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "core/base/bytes.hpp"

namespace softhca {

/// A global identifier. On RoCEv2 it is an IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
struct Gid {
  static constexpr std::size_t kIpv4Offset = 12;

  std::array<std::uint8_t, 16> bytes{};

  static Gid from_bytes(const void* sixteen_bytes) { return load_unaligned<Gid>(sixteen_bytes); }
  /// `address` is in host order.
  static Gid from_ipv4(std::uint32_t address);
  static std::optional<Gid> parse(const std::string& text);

  bool is_ipv4() const { return load_be64(bytes.data()) == 0 && load_be32(&bytes[8]) == 0xffff; }
  /// The IPv4 address in host order. Meaningful only if is_ipv4().
  std::uint32_t ipv4() const { return load_be32(&bytes[kIpv4Offset]); }

  /// Whether this is :: or 0.0.0.0.
  bool is_unspecified() const;
  bool is_loopback() const;
  bool is_link_local() const { return (load_be16(bytes.data()) & 0xffc0) == 0xfe80; }
  bool is_multicast() const { return is_ipv4() ? ipv4() >> 28 == 0xe : bytes[0] == 0xff; }

  /// The address as people write it: 192.0.2.1 or 2001:db8::1.
  std::string to_string() const;

  bool operator==(const Gid& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
  auto operator<=>(const Gid&) const = default;
};

}  // namespace softhca
