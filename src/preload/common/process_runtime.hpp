#pragma once

#include "runtime/process/runtime.hpp"

namespace softhca::preload {

/// This process's runtime, made on first use. A forked child gets a new one. It is null if the
/// environment's settings are bad, which the user is told once, and so never for a caller that has
/// a live object.
runtime::Runtime* process_runtime();

/// Empty if there is no runtime.
std::span<const std::unique_ptr<runtime::Device>> process_devices();
/// The one of that name, or null.
runtime::Device* process_device(std::string_view name);

/// Call before the process may end: an adapter has acknowledged whatever its program can have seen.
/// Safe in a signal handler, and in a child of vfork().
void finish_acknowledging();

}  // namespace softhca::preload
