// The network interfaces of the host, which is to say of our network namespace.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/gid.hpp"
#include "os/descriptor.hpp"

namespace softhca {

struct InterfaceAddress {
  Gid gid;
  /// As the address is written, so at most 32 for IPv4.
  std::uint8_t prefix_length = 0;

  bool operator==(const InterfaceAddress&) const = default;
};

struct Interface {
  std::string name = "lo";
  std::uint32_t index = 1;
  /// Whether it is up and has a carrier.
  bool has_link = false;
  bool is_loopback = true;
  std::optional<std::uint32_t> mtu;
  std::array<std::uint8_t, 6> mac{};
  std::vector<InterfaceAddress> addresses;

  bool operator==(const Interface&) const = default;
};

/// Empty if the kernel cannot be asked.
std::vector<Interface> list_interfaces();

/// Of those that have a link and an address, the default route's or else the first; but one with an
/// IPv4 address goes before any without. If there is none, the loopback.
Interface choose_interface(std::span<const Interface> interfaces);

/// Hears from the kernel whenever an interface or an address changes.
class InterfaceWatch {
 public:
  bool open();
  /// Can be read while there is news.
  const Descriptor& descriptor() const { return socket_; }
  /// Whether anything has changed since the last call. Never waits.
  bool take_news();

 private:
  Descriptor socket_;
};

}  // namespace softhca
