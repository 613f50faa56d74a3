// Where the kernel has its RDMA modules, librdmacm would learn the real device numbers over netlink
// and then reject our descriptors. So the kernel is made to look as if it had none.
#include <linux/netlink.h>
#include <sys/socket.h>

#include <cerrno>

#include "preload/interpose/next_symbol.hpp"

SOFTHCA_HOOK int socket(int domain, int type, int protocol) noexcept {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return SOFTHCA_NEXT(socket)(domain, type, protocol);
}
