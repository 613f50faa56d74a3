#include "preload/sysfs/character_devices.hpp"

#include <fcntl.h>

#include <cerrno>

#include "preload/rdma_cm/channels.hpp"

namespace softhca::preload {

int open_character_device(std::string_view path, int flags) {
  if (path == "/dev/infiniband/rdma_cm") return open_channel(flags);
  const int descriptor = open(kStandInDevice, flags);
  return descriptor < 0 ? -errno : descriptor;
}

}  // namespace softhca::preload
