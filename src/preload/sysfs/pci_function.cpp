// Names and formats follow Linux's Documentation/ABI/testing/sysfs-bus-pci.
#include "preload/sysfs/pci_function.hpp"

#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "os/files.hpp"
#include "preload/sysfs/path_walk.hpp"

namespace softhca::preload {
namespace {

constexpr std::uint32_t kEthernetClass = 0x020000;
constexpr std::uint32_t kInfinibandClass = 0x020700;

std::optional<std::string> line_about_nodes(const std::string& name) {
  const auto text = read_file(("/sys/devices/system/node/" + name).c_str());
  if (!text) return std::nullopt;
  return text->substr(0, text->find('\n'));
}

/// Those of a list such as "0-1,4".
std::vector<int> numbers_in(std::string_view list) {
  std::vector<int> numbers;
  for (const std::string_view range : split(list, ',')) {
    const auto first = parse_integer(range.substr(0, range.find('-')));
    const auto last = parse_integer(range.substr(range.find('-') + 1));
    if (!first || !last) continue;
    for (auto number = *first; number <= *last; ++number) {
      numbers.push_back(static_cast<int>(number));
    }
  }
  return numbers;
}

int numa_node_of(const DeviceDescription& device) {
  if (device.numa_node) return *device.numa_node;
  const std::vector<int> nodes = numbers_in(line_about_nodes("has_cpu").value_or(""));
  return nodes.empty() ? -1 : nodes[device.index % nodes.size()];
}

/// Groups of 32 bits, the highest first.
std::string processor_mask_text(long processors) {
  const long in_first_group = (processors - 1) % 32 + 1;
  std::string text = fmt::format("{:x}", (std::uint64_t{1} << in_first_group) - 1);
  for (long rest = processors - in_first_group; rest > 0; rest -= 32) text += ",ffffffff";
  return text;
}

/// A node that the host lacks is equally near to every processor.
void add_processors(const TreeDirectory& function, int node) {
  function.file("numa_node", std::to_string(node));
  const auto list = line_about_nodes(fmt::format("node{}/cpulist", node));
  const auto mask = line_about_nodes(fmt::format("node{}/cpumap", node));
  if (list && mask) {
    function.file("local_cpulist", *list);
    function.file("local_cpus", *mask);
    return;
  }
  const long processors = std::max(sysconf(_SC_NPROCESSORS_CONF), 1L);
  function.file("local_cpulist", processors == 1 ? "0" : fmt::format("0-{}", processors - 1));
  function.file("local_cpus", processor_mask_text(processors));
}

/// 16 lanes of the first generation, from the fourth on, that can carry the port's rate.
void add_pci_link(const TreeDirectory& function, std::uint32_t gigabits) {
  const int gigatransfers = gigabits <= 200 ? 16 : gigabits <= 400 ? 32 : 64;
  for (const std::string kind : {"current", "max"}) {
    function.file(kind + "_link_speed", fmt::format("{}.0 GT/s PCIe", gigatransfers));
    function.file(kind + "_link_width", "16");
  }
}

void add_identity(const TreeDirectory& function, const DeviceDescription& device) {
  const auto vendor = static_cast<std::uint16_t>(device.vendor_id);
  const auto part = static_cast<std::uint16_t>(device.vendor_part_id);
  const auto revision = static_cast<std::uint8_t>(device.hardware_version);
  const std::uint32_t code = device.is_infiniband ? kInfinibandClass : kEthernetClass;
  for (const std::string prefix : {"", "subsystem_"}) {
    function.file(prefix + "vendor", fmt::format("{:#06x}", vendor));
    function.file(prefix + "device", fmt::format("{:#06x}", part));
  }
  function.file("class", fmt::format("{:#08x}", code));
  function.file("revision", fmt::format("{:#04x}", revision));

  const std::string alias =
      fmt::format("pci:v{0:08X}d{1:08X}sv{0:08X}sd{1:08X}bc{2:02X}sc{3:02X}i00", vendor, part,
                  code >> 16, code >> 8 & 0xff);
  function.file("modalias", alias);
  function.file("uevent",
                fmt::format("DRIVER=softhca\nPCI_CLASS={0:X}\nPCI_ID={1:04X}:{2:04X}\n"
                            "PCI_SUBSYS_ID={1:04X}:{2:04X}\nPCI_SLOT_NAME={3}\nMODALIAS={4}",
                            code, vendor, part, device.pci.to_string(), alias));

  // The header of the configuration space, which is all that an ordinary user can read.
  constexpr std::size_t kClassOffset = 0x08;
  constexpr std::size_t kSubsystemOffset = 0x2c;
  std::string header(64, '\0');
  const std::uint32_t ids = htole32(std::uint32_t{part} << 16 | vendor);
  store_unaligned(header.data(), ids);
  store_unaligned(&header[kClassOffset], htole32(code << 8 | revision));
  store_unaligned(&header[kSubsystemOffset], ids);
  function.binary_file("config", header);

  // lspci gives up on the whole host if a function lacks these.
  function.file("irq", "0");
  function.file("resource", fmt::format("{0:#018x} {0:#018x} {0:#018x}", 0));
}

/// An interface that has a real device behind it keeps that, and the device gains `infiniband`.
void link_interface(const TreeDirectory& root, const TreeDirectory& function,
                    const std::string& name) {
  const auto on_host = [&](const std::string& path) {
    return root.shared_directory(walk_path({}, {}, path, LastLink::kFollow).path);
  };
  const std::string interface = "/sys/class/net/" + name;
  if (host_has(interface + "/device")) {
    on_host(interface + "/device").link("infiniband", function.directory("infiniband"));
  } else {
    on_host(interface).link("device", function);
  }
}

}  // namespace

TreeDirectory add_pci_function(const TreeDirectory& root, const DeviceDescription& device) {
  const std::string address = device.pci.to_string();
  const std::string bus = device.pci.bus_name();
  const TreeDirectory bridge = root.shared_directory("sys/devices/pci" + bus);
  TreeDirectory function = bridge.directory(address);

  root.shared_directory("sys/bus/pci/devices").link(address, function);
  function.link("subsystem", root.shared_directory("sys/bus/pci"));
  if (!host_has("/sys/class/pci_bus/" + bus)) {
    root.shared_directory("sys/class/pci_bus").link(bus, bridge.shared_directory("pci_bus/" + bus));
  }

  add_identity(function, device);
  add_pci_link(function, device.gigabits);
  add_processors(function, numa_node_of(device));
  for (std::size_t index = 0; index < device.ports.size(); ++index) {
    const PortDescription& port = device.ports[index];
    const TreeDirectory interface = function.directory("net").directory(port.interface);
    interface.file("dev_port", std::to_string(index));
    interface.file("ifindex", std::to_string(port.interface_index));
    interface.file("operstate", port.attributes.state == IBV_PORT_DOWN ? "down" : "up");
    interface.file("mtu", std::to_string(port.interface_mtu));
    interface.link("device", function);
    link_interface(root, function, port.interface);
  }
  return function;
}

}  // namespace softhca::preload
