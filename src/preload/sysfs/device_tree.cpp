// Names and formats follow Linux's Documentation/ABI/stable/sysfs-class-infiniband.
#include "preload/sysfs/device_tree.hpp"

#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include <fmt/format.h>

namespace softhca::preload {
namespace {

constexpr int kUverbsMajor = 231;
constexpr int kFirstUverbsMinor = 192;

/// A directory of the tree, to which entries can be added.
class TreeDirectory {
 public:
  explicit TreeDirectory(DeviceTree& tree) : tree_{tree} {}

  TreeDirectory directory(std::string_view name) const {
    TreeDirectory child{tree_};
    child.path_ = add(name, {});
    return child;
  }
  void file(std::string_view name, const std::string& line) const {
    add(name, {.kind = TreeNode::Kind::kFile, .text = line + '\n'});
  }
  void counters(const std::vector<CounterDescription>& all) const {
    for (const auto& [name, read] : all) {
      add(name, {.kind = TreeNode::Kind::kFile, .text = "0\n", .read_counter = read});
    }
  }
  void character_device(std::string_view name) const {
    add(name, {.kind = TreeNode::Kind::kCharacterDevice});
  }

 private:
  /// Names come from users' settings, and must not lead elsewhere.
  std::string add(std::string_view name, const TreeNode& node) const {
    std::string entry{name.empty() || name == "." || name == ".." ? "_" : name};
    std::ranges::replace(entry, '/', '_');
    return tree_.try_emplace(path_ + '/' + entry, node).first->first;
  }

  DeviceTree& tree_;
  std::string path_;
};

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
    types.file(name, "RoCE v2");
    interfaces.file(name, table[index].interface);
  }
}

void add_port(const TreeDirectory& directory, const PortDescription& port) {
  directory.file("state", port.is_down ? "1: DOWN" : "4: ACTIVE");
  directory.file("phys_state", port.is_down ? "3: Disabled" : "5: LinkUp");
  directory.file("rate", "100 Gb/sec (4X EDR)");
  directory.file("link_layer", "Ethernet");
  directory.file("cap_mask", fmt::format("{:#010x}", IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS));
  directory.file("lid", "0x0");
  directory.file("lid_mask_count", "0");
  directory.file("sm_lid", "0x0");
  directory.file("sm_sl", "0");
  directory.directory("pkeys").file("0", "0xffff");
  directory.directory("counters").counters(port.counters);
  directory.directory("hw_counters").counters(port.hw_counters);
  add_gid_table(directory, port.gids);
}

/// Groups of 32 bits, the highest first.
std::string processor_mask_text(long processors) {
  const long in_first_group = (processors - 1) % 32 + 1;
  std::string text = fmt::format("{:x}", (std::uint64_t{1} << in_first_group) - 1);
  for (long rest = processors - in_first_group; rest > 0; rest -= 32) text += ",ffffffff";
  return text;
}

/// What would be the adapter's PCI function. It is equally near to every processor.
void add_parent_device(const TreeDirectory& directory, const DeviceDescription& device,
                       const std::string& uverbs) {
  const long processors = std::max(sysconf(_SC_NPROCESSORS_CONF), 1L);
  directory.file("vendor", fmt::format("{:#06x}", device.vendor_id));
  directory.file("device", fmt::format("{:#06x}", device.vendor_part_id));
  directory.file("numa_node", "-1");
  directory.file("local_cpus", processor_mask_text(processors));
  directory.file("local_cpulist", processors == 1 ? "0" : fmt::format("0-{}", processors - 1));
  directory.directory("infiniband").directory(device.name);
  directory.directory("infiniband_verbs").directory(uverbs);
  for (std::size_t index = 0; index < device.ports.size(); ++index) {
    const PortDescription& port = device.ports[index];
    const TreeDirectory interface = directory.directory("net").directory(port.interface);
    interface.file("dev_port", std::to_string(index));
    interface.file("mtu", std::to_string(port.interface_mtu));
  }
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
    add_port(ports.directory(std::to_string(index + 1)), device.ports[index]);
  }
}

}  // namespace

DeviceTree build_device_tree(const std::vector<DeviceDescription>& devices) {
  DeviceTree tree;
  const TreeDirectory root{tree};
  const TreeDirectory classes = root.directory("sys").directory("class");
  const TreeDirectory adapters = classes.directory("infiniband");
  const TreeDirectory verbs = classes.directory("infiniband_verbs");
  const TreeDirectory nodes = root.directory("dev").directory("infiniband");

  verbs.file("abi_version", "6");
  classes.directory("misc").directory("rdma_cm").file("abi_version", "4");
  nodes.character_device("rdma_cm");

  for (const DeviceDescription& device : devices) {
    const std::string uverbs = fmt::format("uverbs{}", device.index);
    nodes.character_device(uverbs);

    const TreeDirectory adapter = adapters.directory(device.name);
    add_device(adapter, device);
    add_parent_device(adapter.directory("device"), device, uverbs);

    const TreeDirectory access = verbs.directory(uverbs);
    access.file("ibdev", device.name);
    access.file("abi_version", "1");
    access.file("dev", fmt::format("{}:{}", kUverbsMajor, kFirstUverbsMinor + device.index));
    add_parent_device(access.directory("device"), device, uverbs);
  }
  return tree;
}

}  // namespace softhca::preload
