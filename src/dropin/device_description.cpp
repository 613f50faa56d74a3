#include "dropin/device_description.hpp"

#include <netinet/in.h>

namespace softhca::dropin {

std::vector<DeviceDescription> describe_devices() {
  const PortDescription port{
      .interface = "lo",
      .interface_mtu = 65536,
      .gids = {{*Gid::parse("fe80::200:ff:fe00:0"), "lo"}, {Gid::from_ipv4(INADDR_LOOPBACK), "lo"}},
  };
  return {{.name = "softhca0",
           .guid = 0x0200'00ff'fe00'0000,
           .firmware_version = "0.1.0",
           .board_id = "softhca",
           .ports = {port}}};
}

}  // namespace softhca::dropin
