#pragma once

#include <netinet/in.h>

#include "core/base/gid.hpp"

namespace softhca {

/// An IPv4 or IPv6 socket address.
class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const sockaddr& address) {
    std::memcpy(&storage_, &address, size_for(address.sa_family));
  }
  /// `scope` is the interface of a link-local address.
  SocketAddress(const Gid& gid, std::uint16_t port, std::uint32_t scope = 0) {
    if (gid.is_ipv4()) {
      storage_.ipv4 = {AF_INET, htobe16(port), {htobe32(gid.ipv4())}};
    } else {
      storage_.ipv6 = {AF_INET6, htobe16(port), 0, load_unaligned<in6_addr>(&gid), scope};
    }
  }

  Gid gid() const {
    return family() == AF_INET ? Gid::from_ipv4(be32toh(storage_.ipv4.sin_addr.s_addr))
                               : Gid::from_bytes(&storage_.ipv6.sin6_addr);
  }
  std::uint16_t port() const { return be16toh(storage_.ipv6.sin6_port); }
  int family() const { return storage_.ipv6.sin6_family; }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_for(family()); }

 private:
  static socklen_t size_for(int family) {
    return family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }

  union {
    sockaddr_in6 ipv6;
    sockaddr_in ipv4;
  } storage_{};
};

}  // namespace softhca
