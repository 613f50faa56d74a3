#pragma once

#include "host/reports/log.hpp"

namespace softhca::dropin {

/// The C library's calls that change mappings go to host::PinTable from the moment of loading. This
/// adds those of libraries that have come since, and says so if the system has prevented it.
void watch_memory_calls(host::Log& log);

}  // namespace softhca::dropin
