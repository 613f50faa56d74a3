#include "cli/sweep/isolation.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include <fmt/format.h>

namespace softhca::cli {
namespace {

std::string cannot(std::string_view action) {
  return fmt::format("cannot {}: {}", action, std::strerror(errno));
}

bool write_setting(const char* path, const std::string& text) {
  return (std::ofstream{path} << text).flush().good();
}

bool raise_loopback() {
  const int handle = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ifreq request{};
  std::string_view{"lo"}.copy(request.ifr_name, IFNAMSIZ);
  request.ifr_flags = IFF_UP;
  const bool is_up = ioctl(handle, SIOCSIFFLAGS, &request) == 0;
  close(handle);
  return is_up;
}

/// /proc hides a process's descriptors from those with fewer capabilities, such as its children.
bool drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return syscall(SYS_capset, &header, none.data()) == 0;
}

}  // namespace

std::optional<std::string> enter_own_network() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  const bool is_privileged = unshare(CLONE_NEWNET) == 0;
  if (!is_privileged) {
    // Without privileges it takes a user namespace. We keep our ids in it, so the program gains
    // no capabilities.
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return cannot("make a network namespace");
    if (!write_setting("/proc/self/setgroups", "deny") ||
        !write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) ||
        !write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", group))) {
      return cannot("keep our user id in a user namespace");
    }
  }
  if (!raise_loopback()) return cannot("bring lo up in a network namespace");
  if (!is_privileged && !drop_capabilities()) return cannot("give up capabilities");
  return std::nullopt;
}

std::optional<std::string> obstacle_to_own_network() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return cannot("make a pipe");
  const pid_t child = fork();
  if (child == 0) {
    const std::string obstacle = enter_own_network().value_or("");
    _exit(write(ends[1], obstacle.data(), obstacle.size()) < 0 ? 1 : 0);
  }
  std::string obstacle = child < 0 ? cannot("start a process") : "";
  close(ends[1]);
  std::array<char, 256> text{};
  if (read(ends[0], text.data(), text.size() - 1) > 0) obstacle = text.data();
  close(ends[0]);
  if (int status = 0; child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
    obstacle = "the system kills a process that asks for a network namespace";
  }
  return obstacle.empty() ? std::nullopt : std::optional{obstacle};
}

}  // namespace softhca::cli
