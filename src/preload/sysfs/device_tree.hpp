// The files that Linux would show for the devices, as a value in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "preload/sysfs/devices.hpp"

namespace softhca::preload {

struct TreeNode {
  enum class Kind {
    kDirectory,
    /// One that the host really has. The tree only adds entries to it.
    kHostDirectory,
    kFile,
    kCharacterDevice,
    kLink,
  };

  bool is_directory() const { return kind == Kind::kDirectory || kind == Kind::kHostDirectory; }

  Kind kind = Kind::kDirectory;
  /// For a link, its target.
  std::string text;
  /// Set for a counter, whose `text` is only a stand-in.
  std::function<std::uint64_t()> read_counter;
};

/// By absolute path, so a directory comes before what it holds. No path leads through a link.
using DeviceTree = std::map<std::string, TreeNode, std::less<>>;

DeviceTree build_device_tree(const std::vector<DeviceDescription>& devices);

}  // namespace softhca::preload
