// The network interfaces of the host, which is to say of our network namespace.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/gid.hpp"

namespace softhca {

struct Interface {
  std::string name = "lo";
  std::uint32_t index = 1;
  bool is_up = false;
  bool is_loopback = true;
  std::array<std::uint8_t, 6> mac{};
  std::vector<Gid> addresses;
};

std::vector<Interface> list_interfaces();

/// The one called `wanted`; else the default route's, else the first that is up and has an
/// address, else the loopback.
Interface choose_interface(std::span<const Interface> interfaces, const std::string& wanted);

bool has_address(std::span<const Interface> interfaces, const Gid& address);
std::optional<std::uint32_t> mtu_of_interface(const std::string& name);

}  // namespace softhca
