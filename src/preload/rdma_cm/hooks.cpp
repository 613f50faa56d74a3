// The calls that librdmacm makes on its descriptors. libc/descriptor_hooks.cpp has close().
#include <sys/stat.h>
#include <unistd.h>

#include "os/raw_call.hpp"
#include "preload/interpose/next_symbol.hpp"
#include "preload/rdma_cm/channels.hpp"

namespace softhca::preload {
namespace {

/// librdmacm refuses a descriptor that is not a character device. A 64-bit system has one layout
/// of the structure, and a C library before 2.33 has no fstat() to pass the call on to.
int stat_descriptor(int (*real)(int, struct stat*), int descriptor, void* out) {
  auto* status = static_cast<struct stat*>(out);
  const long result =
      real != nullptr ? real(descriptor, status) : syscall(SYS_fstat, descriptor, out);
  if (result == 0 && is_inode_of_channel(descriptor, status->st_mode, status->st_ino)) {
    status->st_mode = S_IFCHR | DEFFILEMODE;
  }
  return static_cast<int>(result);
}

}  // namespace
}  // namespace softhca::preload

using namespace softhca::preload;

SOFTHCA_HOOK ssize_t write(int descriptor, const void* data, size_t size) {
  if (!is_channel(descriptor)) return SOFTHCA_NEXT(write)(descriptor, data, size);
  return write_to_channel(descriptor, {static_cast<const std::uint8_t*>(data), size});
}

SOFTHCA_HOOK int fstat(int descriptor, struct stat* out) noexcept {
  return stat_descriptor(SOFTHCA_NEXT(fstat), descriptor, out);
}

SOFTHCA_HOOK int fstat64(int descriptor, struct stat64* out) noexcept {
  return stat_descriptor(SOFTHCA_NEXT(fstat), descriptor, out);
}

// The C library chose these names.
// NOLINTBEGIN(bugprone-reserved-identifier)
SOFTHCA_HOOK int __fxstat(int /*version*/, int descriptor, struct stat* out) {
  return fstat(descriptor, out);
}

SOFTHCA_HOOK int __fxstat64(int /*version*/, int descriptor, struct stat64* out) {
  return fstat64(descriptor, out);
}
// NOLINTEND(bugprone-reserved-identifier)
