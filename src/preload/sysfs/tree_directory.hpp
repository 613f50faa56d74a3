// How the device tree is built.
#pragma once

#include "preload/sysfs/device_tree.hpp"

namespace softhca::preload {

/// A directory of the tree, to which entries can be added. Of two with one name, the first stays.
class TreeDirectory {
 public:
  /// The root.
  explicit TreeDirectory(DeviceTree& tree) : tree_{&tree} {}

  /// One that hides whatever the host has under that name.
  TreeDirectory directory(std::string_view name) const;
  /// At a path below this one that has no links in it. Where the host has the directories, they
  /// keep their entries and gain ours.
  TreeDirectory shared_directory(std::string_view path) const;

  void file(std::string_view name, const std::string& line) const;
  void binary_file(std::string_view name, const std::string& contents) const;
  void counters(const std::vector<CounterDescription>& all) const;
  void character_device(std::string_view name) const;
  /// A relative one, as all in sysfs are.
  void link(std::string_view name, const TreeDirectory& target) const;

 private:
  /// Names come from users' settings, and must not lead elsewhere.
  TreeDirectory add(std::string_view name, const TreeNode& node) const;

  DeviceTree* tree_;
  std::string path_;
};

bool host_has(const std::string& path);

}  // namespace softhca::preload
