#include "runtime/device/memberships.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace softhca::runtime {

Result<> Memberships::join(const Gid& address, Qpn member) {
  SOFTHCA_TRY(directory_.join(address, member));
  std::shared_ptr<Group>& group = groups_[address];
  if (!group) {
    group = std::make_shared<Group>();
    group->address = address;
    for (const auto& port : shards_.ports) join_on_network(group, *port);
  }
  ++group->members[adapter::shard_of(member)];
  return {};
}

void Memberships::leave(const Gid& address, Qpn member) {
  directory_.leave(address, member);
  Group& group = *groups_.at(address);
  --group.members[adapter::shard_of(member)];
  if (std::ranges::any_of(group.members, [](const auto& count) { return count != 0; })) return;
  for (const auto& [interface, socket] : group.sockets) loop_.forget(socket);
  groups_.erase(address);
}

/// If this fails, the group still works within the host.
void Memberships::join_on_network(const std::shared_ptr<Group>& group, Port& port) {
  const std::uint32_t interface = port.interface_index();
  if (!port.hears_other_hosts() || interface == Ingress::kLoopback) return;
  if (group->sockets.contains(interface)) return;
  const auto complain = [&](const std::string& reason) {
    log_.notice(
        fmt::format("group {} will not hear other hosts: {}", group->address.to_string(), reason));
  };
  if (const auto opened = udp_.open(); !opened) {
    return complain(udp_.explain(opened.error()));
  }
  auto socket = open_group_socket(group->address, udp_port_, interface);
  if (!socket) return complain(describe(socket.error()));
  const Descriptor& kept = group->sockets[interface] = std::move(*socket);
  loop_.watch(kept, [this, group, &kept, &port] { receive(*group, kept, port); });
}

/// `first_port` is the first of those on the socket's interface.
void Memberships::receive(const Group& group, const Descriptor& socket, Port& first_port) {
  if (!reader_) reader_ = std::make_unique<UdpReader>(udp_port_);
  for (const Datagrams& datagrams : reader_->read(socket)) {
    transport::Arrival arrival;
    arrival.path = &datagrams.envelope.path;
    // The kernel loops back what this host sends, which has come through a ring already.
    if (first_port.network().has(arrival.path->source)) continue;
    // An IPv6 socket gets its group from every interface on which any socket has joined it.
    const bool is_admitted = first_port.admits(datagrams.ingress, arrival.path->source);
    arrival.ports = PortSet::of(first_port.number());
    for (const auto& port : shards_.ports) {
      if (port->interface() == first_port.interface()) arrival.ports |= PortSet::of(port->number());
    }
    datagrams.for_each_packet([&](Bytes packet, bool is_intact) {
      if (!is_admitted || !is_intact || !wire::parse(packet, arrival) ||
          arrival.header.dest_qp != kMulticastQpn) {
        return first_port.count_discard(is_intact);
      }
      for (adapter::ShardIndex shard = 0; shard < adapter::kShardCount; ++shard) {
        if (group.members[shard] == 0) continue;
        const std::scoped_lock lock{shards_[shard]};
        shards_[shard].core().deliver(arrival);
      }
    });
  }
}

}  // namespace softhca::runtime
