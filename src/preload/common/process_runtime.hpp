#pragma once

#include "runtime/process/runtime.hpp"

namespace softhca::preload {

/// This process's runtime, made on first use. A forked child gets a new one. It is null if the
/// environment's settings are bad, which the user is told once, and so never for a caller that has
/// a live object.
runtime::Runtime* process_runtime();
/// The same, but null if it has not been made yet.
runtime::Runtime* find_process_runtime();

/// Empty if there is no runtime.
std::span<const std::unique_ptr<runtime::Device>> process_devices();
/// The one of that name, or null.
runtime::Device* process_device(std::string_view name);

/// Call before the process may end: an adapter has acknowledged whatever its program can have seen.
/// Safe in a signal handler, and in a child of vfork().
void finish_acknowledging();

// Call when the process is sure to end, for what the log has kept back. As safe as the above.
void explain_exit(int status);
/// Does nothing for a signal that programs handle in the ordinary course of things.
void explain_fatal_signal(int signal);

}  // namespace softhca::preload
