// The files of counters/ and hw_counters/, under the names that monitoring tools know.
#pragma once

#include "core/transport/counters.hpp"
#include "preload/sysfs/device_description.hpp"

namespace softhca::preload {

/// `read` is called each time that a counter's file is opened.
void describe_counters(PortDescription& port, const std::function<transport::Counters()>& read);

}  // namespace softhca::preload
