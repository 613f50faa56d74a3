#include "dropin/device_description.hpp"

#include "dropin/port_counters.hpp"
#include "dropin/process_device.hpp"
#include "dropin/query_verbs.hpp"

namespace softhca::dropin {

std::vector<DeviceDescription> describe_devices() {
  host::Device* device = process_device();
  if (device == nullptr) return {};

  PortDescription port{.active_width = kPortWidth,
                       .active_speed = kPortSpeed,
                       .interface = device->port().interface(),
                       .interface_mtu = device->port().interface_mtu()};
  for (const host::GidEntry& entry : device->port().entries()) {
    port.gids.push_back({entry.gid, entry.interface});
  }
  describe_counters(port, [] { return process_device()->counters(); });

  const adapter::Profile& profile = device->profile();
  return {{.name = profile.device_name,
           .guid = device->port().guid(),
           .vendor_id = profile.vendor_id,
           .vendor_part_id = profile.vendor_part_id,
           .hardware_version = profile.hardware_version,
           .firmware_version = SOFTHCA_VERSION,
           .board_id = profile.board_id,
           .ports = {port}}};
}

}  // namespace softhca::dropin
