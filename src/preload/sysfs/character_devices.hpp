#pragma once

#include <string_view>

namespace softhca::preload {

/// A character device that anyone may read and write.
inline constexpr const char* kStandInDevice = "/dev/null";

/// Opens a node of /dev/infiniband that exists, such as "/dev/infiniband/rdma_cm", whichever
/// function and spelling the program used. Returns a descriptor or a negated errno.
int open_character_device(std::string_view path, int flags);

}  // namespace softhca::preload
