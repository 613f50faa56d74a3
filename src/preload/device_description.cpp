#include "preload/sysfs/device_description.hpp"

#include "preload/common/process_runtime.hpp"
#include "preload/port_counters.hpp"
#include "preload/verbs/query_verbs.hpp"

namespace softhca::preload {
namespace {

DeviceDescription describe_device(runtime::Device* device) {
  PortDescription port{.state = device->port().is_down() ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
                       .active_width = kPortWidth,
                       .active_speed = kPortSpeed,
                       .interface = device->port().interface(),
                       .interface_mtu = device->port().interface_mtu()};
  for (const runtime::GidEntry& entry : device->port().entries()) {
    port.gids.push_back({entry.gid, entry.interface});
  }
  describe_counters(port, [device] { return device->counters(); });

  const adapter::Profile& profile = device->profile();
  return {.name = profile.device().name,
          .guid = device->port().guid(),
          .vendor_id = profile.vendor_id,
          .vendor_part_id = profile.vendor_part_id,
          .hardware_version = profile.hardware_version,
          .firmware_version = SOFTHCA_VERSION,
          .board_id = profile.board_id,
          .ports = std::vector(profile.device().ports, port),
          .index = profile.device_index};
}

}  // namespace

std::vector<DeviceDescription> describe_devices() {
  std::vector<DeviceDescription> descriptions;
  for (const auto& device : process_devices()) {
    if (!device->faults().is_removed()) descriptions.push_back(describe_device(device.get()));
  }
  return descriptions;
}

}  // namespace softhca::preload
