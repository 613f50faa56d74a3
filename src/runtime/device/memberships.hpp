#pragma once

#include "runtime/links/udp/udp_reader.hpp"
#include "runtime/progress/shard_table.hpp"

namespace softhca::runtime {

/// Makes the packets of a multicast group come to the shards that have members: through rings
/// from senders on this host, and through a socket for each group and interface from the others.
class Memberships {
 public:
  Memberships(const DeviceShards& shards, GroupDirectory& directory, UdpReceiver& udp,
              std::uint16_t udp_port, EventLoop& loop, Log& log)
      : shards_{shards},
        directory_{directory},
        udp_{udp},
        udp_port_{udp_port},
        loop_{loop},
        log_{log} {}

  // Call these from one thread at a time, with no shard locked.
  Result<> join(const Gid& address, Qpn member);
  void leave(const Gid& address, Qpn member);

 private:
  /// The event loop's handler shares it, and may run once more after the last member has left.
  struct Group {
    Gid address;
    /// By the index of their interface.
    std::map<std::uint32_t, Descriptor> sockets;
    std::array<std::atomic<std::uint32_t>, adapter::kShardCount> members{};
  };

  void join_on_network(const std::shared_ptr<Group>& group, Port& port);
  void receive(const Group& group, const Descriptor& socket, Port& first_port);

  const DeviceShards& shards_;
  GroupDirectory& directory_;
  UdpReceiver& udp_;
  std::uint16_t udp_port_;
  EventLoop& loop_;
  Log& log_;
  std::map<Gid, std::shared_ptr<Group>> groups_;
  /// The progress thread's.
  std::unique_ptr<UdpReader> reader_;
};

}  // namespace softhca::runtime
