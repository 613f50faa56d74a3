// The ibv_device that stands for a device in lists and contexts.
#pragma once

#include "runtime/device/device.hpp"

namespace softhca::preload {

/// Programs compare these pointers, so a device keeps its own, also across a fork, until it fails
/// or is removed. It returns under a new one, as on Linux. None is ever freed.
ibv_device* listed_device(const runtime::Device& device);

/// What the kernel's index is to librdmacm. It keeps a context for each index, and lists the
/// devices again when an id names a new one. No two results of listed_device() share an index.
std::uint32_t index_of(const ibv_device* listed);

}  // namespace softhca::preload
