#include "os/socket_names.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "os/random.hpp"
#include "os/socket_tables.hpp"

namespace softhca {
namespace {

constexpr std::string_view kNameRoot = "softhca/";
/// Changes with the layout of rings and messages, so that other versions never meet this one.
constexpr int kLocalProtocolVersion = 3;
/// The conversation on a control socket has a version of its own, which changes less often.
constexpr std::string_view kControlRole = "control-1/";

std::string udp_member_role(std::uint16_t port) { return fmt::format("udp/{}/", port); }

/// The digit is the version of the conversation.
std::string block_socket_prefix() { return fmt::format("softhca-block2/{}/", geteuid()); }

}  // namespace

SocketNames::SocketNames(std::string_view fabric)
    : prefix_{fmt::format("{}{}/{}/{}/", kNameRoot, kLocalProtocolVersion, geteuid(), fabric)} {}

std::string SocketNames::for_udp_member(std::uint16_t port, std::uint32_t block) const {
  return for_role(udp_member_role(port) + std::to_string(block));
}

std::string SocketNames::for_new_control_socket() const {
  return for_role(fmt::format("{}{:x}", kControlRole, random_number()));
}

bool FabricSocket::is_udp_member(std::uint16_t port) const {
  return role.starts_with(udp_member_role(port));
}

bool FabricSocket::is_control_socket() const { return role.starts_with(kControlRole); }

std::optional<std::vector<FabricSocket>> list_fabric_sockets() {
  enum Part : std::uint8_t { kRoot, kVersion, kUser, kFabric, kRole };
  const auto names = abstract_names(kNameRoot);
  if (!names) return std::nullopt;
  std::vector<FabricSocket> sockets;
  for (const std::string& name : *names) {
    const std::vector<std::string_view> parts = split(name, '/');
    if (parts.size() <= kRole) continue;
    const auto user = parse_integer(parts[kUser]);
    if (!user) continue;
    sockets.push_back({.name = name,
                       .user = *user,
                       .fabric = std::string{parts[kFabric]},
                       .role = name.substr(parts[kRole].data() - name.data())});
  }
  return sockets;
}

std::string waiter_socket_name(std::uint32_t number) {
  return fmt::format("softhca-waiter/{:x}", number);
}

/// The process id comes first, so that a listing keeps the order in which processes started.
std::string new_block_socket_name() {
  return fmt::format("{}{}-{:x}", block_socket_prefix(), getpid(), random_number());
}

std::vector<std::string> list_block_sockets() {
  const auto names = abstract_names(block_socket_prefix()).value_or(std::set<std::string>{});
  return {names.begin(), names.end()};
}

}  // namespace softhca
