// A device's place in the host: its PCI function, its NUMA node and its network interfaces.
#pragma once

#include "preload/sysfs/tree_directory.hpp"

namespace softhca::preload {

/// Adds the function and the links that lead to it, and returns its directory. The adapter's own
/// directories are the caller's to put there.
TreeDirectory add_pci_function(const TreeDirectory& root, const DeviceDescription& device);

}  // namespace softhca::preload
