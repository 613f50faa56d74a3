// What /sys/class/infiniband says about the devices.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/gid.hpp"

namespace softhca::preload {

struct GidDescription {
  /// All zero for an unused entry of the table.
  Gid gid;
  std::string interface;
};

struct CounterDescription {
  std::string name;
  /// Called each time that the counter's file is opened, and only then.
  std::function<std::uint64_t()> read;
};

struct PortDescription {
  ibv_port_state state = IBV_PORT_ACTIVE;
  /// As in ibv_port_attr. The rate follows from them.
  std::uint8_t active_width = 2;
  std::uint8_t active_speed = 32;
  std::string interface;
  /// Of the interface, in bytes.
  std::uint32_t interface_mtu = 1500;
  std::uint32_t capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
  std::vector<GidDescription> gids;
  std::vector<CounterDescription> counters;
  std::vector<CounterDescription> hw_counters;
};

struct DeviceDescription {
  std::string name;
  /// In host order.
  std::uint64_t guid = 0;
  std::uint32_t vendor_id = 0;
  std::uint32_t vendor_part_id = 0;
  std::uint32_t hardware_version = 0;
  std::string firmware_version;
  std::string board_id;
  /// Element 0 is port 1.
  std::vector<PortDescription> ports;
  /// The N of uverbsN, if that is not its place in the list.
  std::optional<std::size_t> index;
};

/// The devices as they are now. Called from any thread on each access to one
/// of their paths, in `ls` and `bash` too, so it should start nothing.
std::vector<DeviceDescription> describe_devices();

}  // namespace softhca::preload
