// Names and formats follow Linux's Documentation/ABI/stable/sysfs-class-infiniband.
#include "preload/sysfs/device_tree.hpp"

#include <fmt/format.h>

#include "preload/sysfs/pci_function.hpp"

namespace softhca::preload {
namespace {

constexpr int kUverbsMajor = 231;
constexpr int kFirstUverbsMinor = 192;

std::string guid_text(std::uint64_t guid) {
  return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, (guid >> 32) & 0xffff,
                     (guid >> 16) & 0xffff, guid & 0xffff);
}

std::string gid_text(const Gid& gid) {
  return guid_text(load_be64(gid.bytes.data())) + ':' + guid_text(load_be64(&gid.bytes[8]));
}

void add_gid_table(const TreeDirectory& port, const std::vector<GidDescription>& table) {
  const TreeDirectory gids = port.directory("gids");
  const TreeDirectory attributes = port.directory("gid_attrs");
  const TreeDirectory types = attributes.directory("types");
  const TreeDirectory interfaces = attributes.directory("ndevs");
  for (std::size_t index = 0; index < table.size(); ++index) {
    const std::string name = std::to_string(index);
    gids.file(name, gid_text(table[index].gid));
    if (table[index].gid == Gid{}) continue;
    types.file(name, table[index].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    if (table[index].type != IBV_GID_TYPE_IB) interfaces.file(name, table[index].interface);
  }
}

const char* state_text(ibv_port_state state) {
  if (state == IBV_PORT_ACTIVE) return "4: ACTIVE";
  return state == IBV_PORT_INIT ? "2: INIT" : "1: DOWN";
}

void add_port(const TreeDirectory& directory, const DeviceDescription& device,
              const PortDescription& port) {
  const ibv_port_attr& attributes = port.attributes;
  directory.file("state", state_text(attributes.state));
  directory.file("phys_state", attributes.state == IBV_PORT_DOWN ? "3: Disabled" : "5: LinkUp");
  directory.file("rate", fmt::format("{} Gb/sec ({})", device.gigabits, device.lanes));
  directory.file("link_layer", device.is_infiniband ? "InfiniBand" : "Ethernet");
  directory.file("cap_mask", fmt::format("{:#010x}", attributes.port_cap_flags));
  directory.file("lid", fmt::format("{:#x}", attributes.lid));
  directory.file("lid_mask_count", std::to_string(attributes.lmc));
  directory.file("sm_lid", fmt::format("{:#x}", attributes.sm_lid));
  directory.file("sm_sl", std::to_string(attributes.sm_sl));
  directory.directory("pkeys").file("0", "0xffff");
  directory.directory("counters").counters(port.counters);
  directory.directory("hw_counters").counters(port.hw_counters);
  add_gid_table(directory, port.gids);
}

void add_device(const TreeDirectory& directory, const DeviceDescription& device) {
  directory.file("node_type", "1: CA");
  directory.file("node_guid", guid_text(device.guid));
  directory.file("sys_image_guid", guid_text(device.guid));
  directory.file("node_desc", device.name);
  directory.file("fw_ver", device.firmware_version);
  directory.file("board_id", device.board_id);
  directory.file("hca_type", "softhca");
  directory.file("hw_rev", fmt::format("{:#x}", device.hardware_version));
  directory.file("uevent", "NAME=" + device.name);
  const TreeDirectory ports = directory.directory("ports");
  for (std::size_t index = 0; index < device.ports.size(); ++index) {
    add_port(ports.directory(std::to_string(index + 1)), device, device.ports[index]);
  }
}

/// As in Linux, it lies under its PCI function, and its class has a link to it.
TreeDirectory add_class_member(const TreeDirectory& classes, const TreeDirectory& function,
                               std::string_view class_name, std::string_view name) {
  TreeDirectory member = function.directory(class_name).directory(name);
  classes.directory(class_name).link(name, member);
  member.link("subsystem", classes.directory(class_name));
  member.link("device", function);
  return member;
}

}  // namespace

DeviceTree build_device_tree(const std::vector<DeviceDescription>& devices) {
  DeviceTree tree;
  const TreeDirectory root{tree};
  const TreeDirectory classes = root.shared_directory("sys/class");
  const TreeDirectory nodes = root.shared_directory("dev").directory("infiniband");

  classes.directory("infiniband");
  classes.directory("infiniband_verbs").file("abi_version", "6");
  classes.shared_directory("misc").directory("rdma_cm").file("abi_version", "4");
  nodes.character_device("rdma_cm");

  for (const DeviceDescription& device : devices) {
    const std::string uverbs = fmt::format("uverbs{}", device.index);
    nodes.character_device(uverbs);

    const TreeDirectory function = add_pci_function(root, device);
    add_device(add_class_member(classes, function, "infiniband", device.name), device);

    const TreeDirectory access = add_class_member(classes, function, "infiniband_verbs", uverbs);
    access.file("ibdev", device.name);
    access.file("abi_version", "1");
    access.file("dev", fmt::format("{}:{}", kUverbsMajor, kFirstUverbsMinor + device.index));
  }
  return tree;
}

}  // namespace softhca::preload
