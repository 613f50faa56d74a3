// A device for the hooks to show, which the tests steer through the environment.
#include "test_device.hpp"

#include <fcntl.h>

#include <atomic>
#include <cstdlib>

#include "core/memory/guarded_copy.hpp"
#include "os/fault_guard.hpp"
#include "preload/sysfs/devices.hpp"

void guest_install_guard() { softhca::install_fault_guard(); }

bool guest_read_byte(const void* address) {
  softhca::guard_this_thread();
  char byte = 0;
  return softhca::guarded_copy(&byte, address, 1);
}

namespace softhca::preload {

constexpr PciAddress kPlace{.domain = 0x5348, .bus = 7};

std::vector<PciAddress> list_pci_addresses() { return {kPlace}; }

std::vector<DeviceDescription> describe_devices() {
  static std::atomic<std::uint64_t> reads = 0;
  const char* board = std::getenv("TEST_BOARD_ID");
  const PortDescription port{
      .attributes = {.state = IBV_PORT_ACTIVE},
      .interface = "eth7",
      .gids = {{*Gid::parse("fe80::1"), "eth7"}, {*Gid::parse("192.0.2.1"), "eth7"}, {}},
      .counters = {{"port_xmit_data", [] { return ++reads; }}},
      .hw_counters = {{"out_of_sequence", [] { return 0; }}},
  };
  return {{.name = "test0",
           .guid = 0x0211'22ff'fe33'4455,
           .firmware_version = "1.2.3",
           .board_id = board != nullptr ? board : "board",
           .gigabits = 100,
           .lanes = "4X EDR",
           .pci = kPlace,
           .ports = {port}}};
}

int open_character_device(std::string_view path, int flags) {
  return open(path == "/dev/infiniband/rdma_cm" ? "/dev/zero" : kStandInDevice, flags);
}

}  // namespace softhca::preload
