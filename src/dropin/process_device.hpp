#pragma once

#include "host/device.hpp"

namespace softhca::dropin {

/// This process's adapter, made on first use. A forked child gets a new one. Null if the
/// environment's settings are bad, which the user is told once.
host::Device* process_device();

}  // namespace softhca::dropin
