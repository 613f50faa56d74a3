// Follows a path as the kernel would, through the host's files with the device tree laid over them.
#pragma once

#include <string>

#include "preload/sysfs/device_path.hpp"
#include "preload/sysfs/device_tree.hpp"

namespace softhca::preload {

struct PathEnd {
  /// Absolute. Links and dots are resolved as far as the path exists and stays near the devices.
  std::string path;
  /// Whether the tree answers for it, if only to say that it does not exist.
  bool is_ours = false;
  bool has_entered_ours = false;
};

/// `start` is the directory of a relative path, and has no links in it.
PathEnd walk_path(const DeviceTree& tree, std::string_view start, std::string_view path,
                  LastLink last);

}  // namespace softhca::preload
