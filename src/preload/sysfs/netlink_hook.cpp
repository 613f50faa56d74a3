// RDMA netlink. The `rdma` tool has no other way to ask, and gets answers about our devices.
// Libraries are told that the kernel has no such family, and then read sysfs. Otherwise librdmacm
// would learn the real device numbers, and reject our descriptors.
#include <linux/netlink.h>
#include <sys/socket.h>

#include <cerrno>

#include "os/no_cancel.hpp"
#include "os/raw_call.hpp"
#include "preload/interpose/loaded_libraries.hpp"
#include "preload/interpose/next_symbol.hpp"
#include "preload/sysfs/netlink_answers.hpp"

namespace softhca::preload {
namespace {

/// It takes every call that a netlink socket should, and can send to itself. As the kernel does not
/// listen in this family, a request fails with ECONNREFUSED, and that is where we come in.
constexpr int kStandInFamily = NETLINK_USERSOCK;

bool is_request_to_stand_in(int socket, const sockaddr* to) {
  const auto option = [&](int name) {
    int value = -1;
    socklen_t size = sizeof value;
    raw_call(SYS_getsockopt, socket, SOL_SOCKET, name, &value, &size);
    return value;
  };
  return to != nullptr && option(SO_DOMAIN) == AF_NETLINK &&
         option(SO_PROTOCOL) == kStandInFamily && load_unaligned<sockaddr_nl>(to).nl_pid == 0;
}

/// Returns 0 or an errno.
int answer_on(int socket, Bytes request) noexcept try {
  const NoCancel guard;
  sockaddr_nl self{};
  socklen_t size = sizeof self;
  raw_call(SYS_getsockname, socket, &self, &size);
  self.nl_groups = 0;
  for (const NetlinkMessage& message : answer_netlink(request, self.nl_pid, describe_devices())) {
    const long sent = raw_call(SYS_sendto, socket, message.data(), message.size(), MSG_DONTWAIT,
                               &self, sizeof self);
    if (sent < 0) return ENOBUFS;
  }
  return 0;
} catch (const std::exception&) {
  return ENOMEM;
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;

SOFTHCA_HOOK int socket(int domain, int type, int protocol) noexcept {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) {
    return SOFTHCA_NEXT(socket)(domain, type, protocol);
  }
  if (is_in_library(__builtin_return_address(0), "libmnl")) {
    return SOFTHCA_NEXT(socket)(domain, type, kStandInFamily);
  }
  errno = EPROTONOSUPPORT;
  return -1;
}

SOFTHCA_HOOK ssize_t sendto(int socket, const void* data, size_t size, int flags,
                            const sockaddr* to, socklen_t to_size) {
  const ssize_t sent = SOFTHCA_NEXT(sendto)(socket, data, size, flags, to, to_size);
  if (sent >= 0 || errno != ECONNREFUSED || !is_request_to_stand_in(socket, to)) return sent;
  errno = answer_on(socket, {static_cast<const std::uint8_t*>(data), size});
  return errno == 0 ? static_cast<ssize_t>(size) : -1;
}
