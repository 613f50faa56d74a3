// What a port says of itself, the same through the verbs, sysfs and netlink.
#pragma once

#include "core/device/profile.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::preload {

/// All but the counters.
ibv_port_attr attributes_of_port(const adapter::DeviceProfile& device, const runtime::Port& port);

struct ShownGid {
  Gid gid;
  ibv_gid_type type;
};

/// `entry` is at `index` of the port's table.
ShownGid show_gid(const adapter::DeviceProfile& device, const runtime::Port& port,
                  std::uint32_t index, const runtime::GidEntry& entry);

}  // namespace softhca::preload
