// One UDP port for all the processes of a fabric.
//
// The first process binds a fixed group of sockets with SO_REUSEPORT, and gives the kernel a
// filter that picks one by the packet's destination QP. The kernel renumbers a group when a socket
// closes, so none may: all are parked in a message that is never read. Every member holds the
// socket where that message waits, peeks at it to get the sockets that it needs, and hands it to
// newcomers. The port is free again when the last member has gone.
//
// Where the kernel takes no such filter, the group is one socket, that of the shared slot.
#pragma once

#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

class UdpPort {
 public:
  /// That of the management QP. No process has blocks in it.
  static constexpr std::uint32_t kSharedSlot = 0;

  /// Where the filter puts a datagram.
  static std::uint32_t slot_of(Bytes datagram);

  UdpPort(Directory& directory, EventLoop& loop, std::uint16_t number)
      : directory_{directory}, loop_{loop}, number_{number} {}

  /// Binds the port, or gets a share of it from a member. Needs a claimed block.
  Result<> join();

  /// Whether each slot has its socket. Needs join().
  bool is_steered() const;

  /// The socket for the blocks of `slot`. It does not block, and reports each packet's addresses.
  Result<Descriptor> socket_for(std::uint32_t slot) const;

 private:
  std::string member_name(adapter::Block block) const;
  Result<Descriptor> find_group(Descriptor& turn) const;
  Result<Descriptor> create_group() const;
  Result<Descriptor> ask_members() const;

  Directory& directory_;
  EventLoop& loop_;
  std::uint16_t number_;
  Descriptor parking_;
  Descriptor listener_;
};

}  // namespace softhca::runtime
