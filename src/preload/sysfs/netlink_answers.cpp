#include "preload/sysfs/netlink_answers.hpp"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#include <algorithm>
#include <cerrno>

namespace softhca::preload {
namespace {

constexpr std::size_t aligned_for_netlink(std::size_t size) { return (size + 3) & ~std::size_t{3}; }

class NetlinkExchange {
 public:
  NetlinkExchange(Bytes request, std::uint32_t asker)
      : request_{load_unaligned<nlmsghdr>(request.data())},
        attributes_{request.subspan(sizeof(nlmsghdr))},
        asker_{asker} {}

  std::vector<NetlinkMessage> answer(const std::vector<DeviceDescription>& devices) && {
    const int error = describe(devices);
    if (error == 0 && is_dump()) {
      begin(NLMSG_DONE);
      append(bytes_of(error));
    } else if (error != 0 || (request_.nlmsg_flags & NLM_F_ACK) != 0) {
      begin(NLMSG_ERROR);
      const nlmsgerr outcome{-error, request_};
      append(bytes_of(outcome));
    }
    return std::move(messages_);
  }

 private:
  bool is_dump() const { return (request_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }
  bool asks(int command) const {
    return request_.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
  }

  /// Returns 0 or an errno.
  int describe(const std::vector<DeviceDescription>& devices) {
    if (asks(RDMA_NLDEV_CMD_SYS_GET)) {
      begin(request_.nlmsg_type);
      // Each network namespace has devices of its own.
      put(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, std::uint8_t{0});
      return 0;
    }
    if (asks(RDMA_NLDEV_CMD_GET) && is_dump()) {
      for (const DeviceDescription& device : devices) describe_device(device);
      return 0;
    }
    if (!asks(RDMA_NLDEV_CMD_GET) && !asks(RDMA_NLDEV_CMD_PORT_GET)) return EOPNOTSUPP;

    const auto index = find_number(RDMA_NLDEV_ATTR_DEV_INDEX);
    const auto device = std::ranges::find(devices, index, &DeviceDescription::index);
    if (device == devices.end()) return EINVAL;
    if (asks(RDMA_NLDEV_CMD_GET)) {
      describe_device(*device);
      return 0;
    }
    for (std::uint32_t port = 1; port <= device->ports.size(); ++port) {
      if (is_dump() || find_number(RDMA_NLDEV_ATTR_PORT_INDEX) == port)
        describe_port(*device, port);
    }
    return messages_.empty() ? EINVAL : 0;
  }

  void begin_about(const DeviceDescription& device, std::uint32_t port_or_count) {
    begin(request_.nlmsg_type);
    put(RDMA_NLDEV_ATTR_DEV_INDEX, static_cast<std::uint32_t>(device.index));
    put_text(RDMA_NLDEV_ATTR_DEV_NAME, device.name);
    put(RDMA_NLDEV_ATTR_PORT_INDEX, port_or_count);
  }

  void describe_device(const DeviceDescription& device) {
    begin_about(device, device.ports.size());
    put_text(RDMA_NLDEV_ATTR_FW_VERSION, device.firmware_version);
    put(RDMA_NLDEV_ATTR_NODE_GUID, device.guid);
    put(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device.guid);
    put(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, std::uint8_t{IBV_NODE_CA});
    put_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, device.is_infiniband ? "ib" : "roce");
  }

  void describe_port(const DeviceDescription& device, std::uint32_t number) {
    const PortDescription& port = device.ports[number - 1];
    begin_about(device, number);
    put(RDMA_NLDEV_ATTR_PORT_STATE, static_cast<std::uint8_t>(port.attributes.state));
    put(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.attributes.phys_state);
    put(RDMA_NLDEV_ATTR_NDEV_INDEX, port.interface_index);
    put_text(RDMA_NLDEV_ATTR_NDEV_NAME, port.interface);
    if (!device.is_infiniband) return;
    put(RDMA_NLDEV_ATTR_CAP_FLAGS, std::uint64_t{port.attributes.port_cap_flags});
    if (!port.gids.empty()) {
      put(RDMA_NLDEV_ATTR_SUBNET_PREFIX, load_be64(port.gids.front().gid.bytes.data()));
    }
    put(RDMA_NLDEV_ATTR_LID, std::uint32_t{port.attributes.lid});
    put(RDMA_NLDEV_ATTR_SM_LID, std::uint32_t{port.attributes.sm_lid});
    put(RDMA_NLDEV_ATTR_LMC, port.attributes.lmc);
  }

  std::optional<std::uint32_t> find_number(int type) const {
    constexpr std::size_t kSize = sizeof(nlattr) + sizeof(std::uint32_t);
    for (Bytes rest = attributes_; rest.size() >= kSize;) {
      const auto header = load_unaligned<nlattr>(rest.data());
      if (header.nla_type == type && header.nla_len == kSize) {
        return load_unaligned<std::uint32_t>(&rest[sizeof header]);
      }
      rest =
          rest.subspan(std::clamp(aligned_for_netlink(header.nla_len), sizeof header, rest.size()));
    }
    return std::nullopt;
  }

  void begin(std::uint16_t type) {
    nlmsghdr header{.nlmsg_type = type, .nlmsg_seq = request_.nlmsg_seq, .nlmsg_pid = asker_};
    if (is_dump()) header.nlmsg_flags = NLM_F_MULTI;
    if (type == NLMSG_ERROR) header.nlmsg_flags = NLM_F_CAPPED;
    messages_.emplace_back();
    append(bytes_of(header));
  }

  void append(Bytes bytes) {
    NetlinkMessage& message = messages_.back();
    const std::size_t at = message.size();
    message.resize(aligned_for_netlink(at + bytes.size()));
    std::ranges::copy(bytes, &message[at]);
    store_unaligned(message.data(), static_cast<std::uint32_t>(message.size()));
  }

  void put_bytes(std::uint16_t type, Bytes value) {
    const nlattr header{static_cast<std::uint16_t>(sizeof(nlattr) + value.size()), type};
    append(bytes_of(header));
    append(value);
  }
  void put(std::uint16_t type, const auto& number) { put_bytes(type, bytes_of(number)); }
  void put_text(std::uint16_t type, const std::string& text) {
    put_bytes(type, {reinterpret_cast<const std::uint8_t*>(text.c_str()), text.size() + 1});
  }

  nlmsghdr request_;
  Bytes attributes_;
  std::uint32_t asker_;
  std::vector<NetlinkMessage> messages_;
};

}  // namespace

std::vector<NetlinkMessage> answer_netlink(Bytes request, std::uint32_t asker,
                                           const std::vector<DeviceDescription>& devices) {
  if (request.size() < sizeof(nlmsghdr)) return {};
  return NetlinkExchange{request, asker}.answer(devices);
}

}  // namespace softhca::preload
