#include "config/device_keys.hpp"

#include <fmt/ranges.h>

#include "config/profile_file.hpp"
#include "core/base/words.hpp"

namespace softhca::adapter {
namespace {

constexpr std::uint32_t kMostPorts = 8;
constexpr std::string_view kLinkLayerNames[] = {"ethernet", "infiniband"};

Parsed<PciAddress> parse_pci_address(std::string_view text) {
  if (const auto address = PciAddress::parse(text)) return *address;
  return is_not(text, R"(a PCI address such as "0000:3b:00.0")");
}

Parsed<int> parse_numa_node(std::string_view text) {
  constexpr int kLastNode = 1023;
  if (text == "-1") return -1;
  if (const auto node = parse_whole_number(text, 0, kLastNode)) return static_cast<int>(*node);
  return is_not(text, fmt::format("a node from 0 to {}, or -1 for none", kLastNode));
}

std::string format_link_rate(const LinkRate& rate) { return fmt::format("{}gbit", rate.gigabits); }

Parsed<LinkRate> parse_link_rate(std::string_view text) {
  const Parsed<double> bits = parse_rate(text);
  std::vector<std::string> names;
  for (const LinkRate& rate : kLinkRates) {
    if (bits == rate.gigabits * 1e9) return rate;
    names.push_back(format_link_rate(rate));
  }
  return is_not(text, list_alternatives(TableReader::Names{names.begin(), names.end()}));
}

constexpr SettingKey<DeviceProfile> kDeviceKeys[] = {
    {"name", kStore<&DeviceProfile::name, parse_name<63>>},
    {"ports", kStore<&DeviceProfile::ports, parse_count<1, kMostPorts>>},
    {"link_layer", kStore<&DeviceProfile::link_layer, parse_one_of<kLinkLayerNames>>},
    {"rate", kStore<&DeviceProfile::rate, parse_link_rate>},
    {"pci", kStore<&DeviceProfile::pci, parse_pci_address>},
    {"numa_node", kStore<&DeviceProfile::numa_node, parse_numa_node>},
};

/// One name serves every port. A list has a name for each, and so says how many there are.
void read_interfaces(const TableReader& table, DeviceProfile& device) {
  const TomlValue* entry = table.find("netdev");
  if (entry == nullptr) return;
  for (const TomlValue& name : entry->is_list() ? std::span{entry->items} : std::span{entry, 1}) {
    table.check(name, "netdev", assign(device.netdevs.emplace_back(), parse_name<15>(name.text)));
  }
  if (!entry->is_list()) return;
  const std::size_t count = device.netdevs.size();
  if (count == 0 || count > kMostPorts) {
    table.refuse("netdev", fmt::format("give from 1 to {} interfaces, one a port", kMostPorts));
  } else if (table.has("ports") && count != device.ports) {
    table.refuse("netdev", fmt::format("it lists {}, and ports is {}; give one interface for each "
                                       "port, or a single name for all",
                                       count, device.ports));
  } else {
    device.ports = static_cast<std::uint32_t>(count);
  }
}

/// The last of the profile's devices is the one that `table` describes.
void check_is_distinct(const TableReader& table, const Profile& profile) {
  const std::size_t last = profile.devices.size() - 1;
  for (std::size_t index = 0; index < last; ++index) {
    const std::string& other = profile.devices[index].name;
    if (other == profile.devices[last].name) {
      table.refuse("name", "another device is called " + quote_word(other));
    }
    if (profile.pci_address(index) == profile.pci_address(last)) {
      table.refuse("pci", fmt::format("{} is already the address of {}",
                                      profile.pci_address(last).to_string(), quote_word(other)));
    }
  }
}

}  // namespace

void read_devices(const TableReader& file, Profile& profile) {
  const TomlValue* entry = file.find("device");
  if (entry == nullptr) return;
  if (!entry->is_table() && !entry->is_list_of_tables()) {
    return file.refuse("device", "write it as [[device]]");
  }
  const DeviceProfile base = profile.devices.front();
  profile.devices.clear();
  for (const TomlValue& item : entry->is_table() ? std::span{entry, 1} : std::span{entry->items}) {
    if (profile.devices.size() == kMostDevices) {
      return file.check(item, "device",
                        tl::unexpected{fmt::format("a profile can have {} devices", kMostDevices)});
    }
    const TableReader table = file.nested(item, "device");
    DeviceProfile device{.name = fmt::format("softhca{}", profile.devices.size()),
                         .link_layer = base.link_layer,
                         .rate = base.rate};
    table.read(device, kDeviceKeys, {"netdev"});
    read_interfaces(table, device);
    profile.devices.push_back(std::move(device));
    check_is_distinct(table, profile);
  }
}

std::vector<ProfileValue> list_device_values(const DeviceProfile& device) {
  std::vector<ProfileValue> values;
  const auto add = [&](std::string_view key, std::string literal) {
    values.push_back({"device", key, std::move(literal)});
  };
  const auto add_text = [&](std::string_view key, std::string_view text) {
    add(key, fmt::format("\"{}\"", text));
  };
  add_text("name", device.name);
  add("ports", std::to_string(device.ports));
  if (device.netdevs.size() == 1) add_text("netdev", device.netdevs.front());
  if (device.netdevs.size() > 1) {
    add("netdev", fmt::format(R"(["{}"])", fmt::join(device.netdevs, R"(", ")")));
  }
  add_text("link_layer", kLinkLayerNames[static_cast<std::size_t>(device.link_layer)]);
  add_text("rate", format_link_rate(device.rate));
  if (device.pci) add_text("pci", device.pci->to_string());
  if (device.numa_node) add("numa_node", std::to_string(*device.numa_node));
  return values;
}

}  // namespace softhca::adapter
