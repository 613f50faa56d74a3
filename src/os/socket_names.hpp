// The abstract socket names by which the processes of a fabric find each other:
// softhca/VERSION/USER/FABRIC/ROLE. They are built and taken apart nowhere else.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softhca {

/// The names of one fabric. They keep the user of the moment at which this was made, since a server
/// may give up root once it has started.
class SocketNames {
 public:
  explicit SocketNames(std::string_view fabric);

  /// For a role that is only ever looked up, never listed.
  std::string for_role(std::string_view role) const { return prefix_ + std::string{role}; }
  std::string for_udp_member(std::uint16_t port, std::uint32_t block) const;
  /// Each call gives another.
  std::string for_new_control_socket() const;

 private:
  std::string prefix_;
};

/// A name that some process holds.
struct FabricSocket {
  std::string name;
  std::uint64_t user;
  std::string fabric;
  std::string role;

  bool is_udp_member(std::uint16_t port) const;
  bool is_control_socket() const;
};

/// Those of every user and version in this network namespace, or nothing if /proc cannot be read.
std::optional<std::vector<FabricSocket>> list_fabric_sockets();

/// The doorbell of a thread that waits for an event. It belongs to no fabric.
std::string waiter_socket_name(std::uint32_t number);

// The control sockets of this user's `softhca block` processes, which belong to no fabric.
std::string new_block_socket_name();
std::vector<std::string> list_block_sockets();

}  // namespace softhca
