// What the kernel's RDMA netlink service would say of the devices and their ports.
#pragma once

#include "core/base/bytes.hpp"
#include "preload/sysfs/devices.hpp"

namespace softhca::preload {

using NetlinkMessage = std::vector<std::uint8_t>;

/// `asker` is the address of the socket. Any other request than for a device, a port or the
/// system's mode gets EOPNOTSUPP.
std::vector<NetlinkMessage> answer_netlink(Bytes request, std::uint32_t asker,
                                           const std::vector<DeviceDescription>& devices);

}  // namespace softhca::preload
