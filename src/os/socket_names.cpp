#include "os/socket_names.hpp"

#include <dirent.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include <fmt/format.h>

#include "core/base/cluster_variables.hpp"
#include "core/base/text.hpp"
#include "os/descriptor_guards.hpp"
#include "os/local_socket.hpp"
#include "os/random.hpp"
#include "os/raw_call.hpp"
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

/// A file in it is named PID+RANDOM+FABRIC+HOST.
std::string control_directory() { return cluster_directory() + "/control/"; }

/// A process in another pid namespace only seems to be dead.
bool is_abandoned(const std::string& name, int process) {
  return raw_call(SYS_kill, process, 0) == -ESRCH && !connect_to(name) && errno == ECONNREFUSED;
}

/// Those of `leaving`, and of processes that have died, are deleted.
std::optional<std::vector<FabricSocket>> list_control_files(int leaving) {
  enum Part : std::uint8_t { kProcess, kRandom, kFabric, kHost };
  const std::string path = control_directory();
  const auto close_directory = [](DIR* opened) { closedir(opened); };
  const OpeningGuard guard;
  const std::unique_ptr<DIR, decltype(close_directory)> directory{opendir(path.c_str())};
  if (!directory) return std::nullopt;
  std::vector<FabricSocket> sockets;
  while (const dirent* entry = readdir(directory.get())) {
    const std::vector<std::string_view> parts = split(entry->d_name, '+');
    if (parts.size() <= kHost) continue;
    const std::string name = path + entry->d_name;
    const auto process = static_cast<int>(parse_integer(parts[kProcess]).value_or(0));
    if (process == leaving || is_abandoned(name, process)) {
      raw_call(SYS_unlinkat, AT_FDCWD, name.c_str(), 0);
      continue;
    }
    sockets.push_back({.name = name,
                       .user = geteuid(),
                       .fabric = std::string{parts[kFabric]},
                       .role = std::string{kControlRole},
                       .host = std::string{parts[kHost]}});
  }
  return sockets;
}

}  // namespace

std::string cluster_directory() {
  const char* directory = std::getenv(kClusterVariable);
  return directory != nullptr && directory[0] == '/' ? directory : "";
}

std::string own_host_name() {
  utsname names{};
  raw_call(SYS_uname, &names);
  return names.nodename;
}

SocketNames::SocketNames(std::string_view fabric)
    : user_{geteuid()},
      fabric_{fabric},
      host_{cluster_directory().empty() ? "" : own_host_name()},
      prefix_{fmt::format("{}{}/{}/{}/", kNameRoot, kLocalProtocolVersion, user_, fabric)} {}

std::string SocketNames::for_udp_member(std::uint16_t port, std::uint32_t block) const {
  return for_role(udp_member_role(port) + std::to_string(block));
}

std::string SocketNames::for_new_control_socket() const {
  if (host_.empty()) return for_role(fmt::format("{}{:x}", kControlRole, random_number()));
  return fmt::format("{}{}+{:x}+{}+{}", control_directory(), getpid(),
                     static_cast<std::uint32_t>(random_number()), fabric_, host_);
}

bool SocketNames::has(const FabricSocket& socket) const {
  return socket.user == user_ && socket.fabric == fabric_ && socket.host == host_;
}

bool FabricSocket::is_udp_member(std::uint16_t port) const {
  return role.starts_with(udp_member_role(port));
}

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

std::optional<std::vector<FabricSocket>> list_control_sockets() {
  if (!cluster_directory().empty()) return list_control_files(-1);
  auto sockets = list_fabric_sockets();
  if (!sockets) return std::nullopt;
  std::erase_if(*sockets,
                [](const auto& socket) { return !socket.role.starts_with(kControlRole); });
  return sockets;
}

void remove_own_control_sockets() {
  if (!cluster_directory().empty()) list_control_files(getpid());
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
