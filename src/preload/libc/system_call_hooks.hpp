#pragma once

#include "runtime/observe/log.hpp"

namespace softhca::preload {

/// The C library's calls that change mappings go to runtime::PinTable from the moment of loading.
/// This adds those of libraries that have come since, and says so if the system has prevented it.
void watch_memory_calls(runtime::Log& log);

}  // namespace softhca::preload
