#pragma once

#include "runtime/device/device.hpp"

namespace softhca::preload {

/// This process's adapters, made on first use. A forked child gets new ones. There are none if the
/// environment's settings are bad, which the user is told once.
std::span<const std::unique_ptr<runtime::Device>> process_devices();

/// The one of that name, or null.
runtime::Device* process_device(std::string_view name);
/// The first, or null.
runtime::Device* process_device();

/// Call before the process may end: an adapter has acknowledged whatever its program can have seen.
/// Safe in a signal handler, and in a child of vfork().
void finish_acknowledging();

}  // namespace softhca::preload
