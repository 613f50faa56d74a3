#include "runtime/device/memberships.hpp"

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "runtime/links/udp/network.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

Result<> Memberships::join(const Gid& address, Qpn member) {
  if (!groups_directory_) {
    auto opened = GroupDirectory::open(surroundings_.directory.name_for({}));
    SOFTHCA_TRY(opened);
    groups_directory_ = std::move(*opened);
  }
  const std::int64_t entry = GroupDirectory::entry_for(address, member);
  if (!entries_.contains(entry)) {
    if (!groups_directory_->add(entry))
      return system_error("announce a member of a multicast group");
    std::this_thread::sleep_for(GroupDirectory::kLease);
  }
  ++entries_[entry];

  std::shared_ptr<Group>& group = groups_[address];
  if (!group) {
    group = std::make_shared<Group>();
    group->address = address;
    join_on_network(group);
  }
  ++group->members[adapter::shard_of(member)];
  return {};
}

void Memberships::leave(const Gid& address, Qpn member) {
  const std::int64_t entry = GroupDirectory::entry_for(address, member);
  if (--entries_.at(entry) == 0) {
    entries_.erase(entry);
    groups_directory_->remove(
        entry);  // NOLINT(bugprone-unchecked-optional-access): join() opened it.
  }
  Group& group = *groups_.at(address);
  --group.members[adapter::shard_of(member)];
  if (std::ranges::any_of(group.members, [](const auto& count) { return count != 0; })) return;
  if (group.socket) loop_.forget(group.socket);
  groups_.erase(address);
}

/// If this fails, the group still works within the host.
void Memberships::join_on_network(const std::shared_ptr<Group>& group) {
  const Settings& settings = surroundings_.settings;
  if (!surroundings_.port.hears_other_hosts() || surroundings_.port.interface() == "lo") return;
  const auto complain = [&](const std::string& reason) {
    surroundings_.log.notice(
        fmt::format("group {} will not hear other hosts: {}", group->address.to_string(), reason));
  };
  if (const auto opened = surroundings_.network.open(); !opened) {
    return complain(surroundings_.network.explain(opened.error()));
  }
  auto socket =
      open_group_socket(group->address, settings.port, surroundings_.port.interface_index());
  if (!socket) return complain(describe(socket.error()));
  group->socket = std::move(*socket);
  loop_.watch(group->socket, [this, group] { receive(*group); });
}

void Memberships::receive(const Group& group) {
  if (!reader_) reader_ = std::make_unique<UdpReader>(surroundings_.settings.port);
  for (const Datagrams& datagrams : reader_->read(group.socket)) {
    transport::Arrival arrival;
    arrival.path = &datagrams.envelope.path;
    // The kernel loops back what this host sends, which has come through a ring already.
    if (surroundings_.port.find(arrival.path->source)) continue;
    // An IPv6 socket gets its group from every interface on which any socket has joined it.
    const bool is_admitted = surroundings_.port.admits(datagrams.ingress, arrival.path->source);
    datagrams.for_each_packet([&](Bytes packet, bool is_intact) {
      if (!is_admitted || !is_intact || !wire::parse(packet, arrival) ||
          arrival.header.dest_qp != kMulticastQpn) {
        return surroundings_.network.count_discard(is_intact);
      }
      for (adapter::ShardIndex shard = 0; shard < adapter::kShardCount; ++shard) {
        if (group.members[shard] == 0) continue;
        const std::scoped_lock lock{lanes_[shard]};
        lanes_[shard].shard().deliver(arrival);
      }
    });
  }
}

}  // namespace softhca::runtime
