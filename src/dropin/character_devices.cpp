#include "dropin/character_devices.hpp"

#include <fcntl.h>

#include <cerrno>

namespace softhca::dropin {

int open_character_device(std::string_view /*path*/, int flags) {
  const int descriptor = open(kStandInDevice, flags);
  return descriptor < 0 ? -errno : descriptor;
}

}  // namespace softhca::dropin
