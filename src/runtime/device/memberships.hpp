#pragma once

#include "runtime/directory/group_directory.hpp"
#include "runtime/links/udp/udp_reader.hpp"
#include "runtime/progress/lanes.hpp"

namespace softhca::runtime {

/// Makes the packets of a multicast group come to the shards that have members: through rings
/// from senders on this host, and through a socket for each group from the others.
class Memberships {
 public:
  Memberships(const Surroundings& surroundings, EventLoop& loop, Lanes& lanes)
      : surroundings_{surroundings}, loop_{loop}, lanes_{lanes} {}

  // Call these from one thread at a time, with no lane locked.
  Result<> join(const Gid& address, Qpn member);
  void leave(const Gid& address, Qpn member);

 private:
  /// The event loop's handler shares it, and may run once more after the last member has left.
  struct Group {
    Gid address;
    Descriptor socket;
    std::array<std::atomic<std::uint32_t>, adapter::kShardCount> members{};
  };

  void join_on_network(const std::shared_ptr<Group>& group);
  void receive(const Group& group);

  const Surroundings& surroundings_;
  EventLoop& loop_;
  Lanes& lanes_;
  std::optional<GroupDirectory> groups_directory_;
  /// How many members need each entry of the directory.
  std::map<std::int64_t, std::uint32_t> entries_;
  std::map<Gid, std::shared_ptr<Group>> groups_;
  /// The progress thread's.
  std::unique_ptr<UdpReader> reader_;
};

}  // namespace softhca::runtime
