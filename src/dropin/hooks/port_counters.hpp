// The files of counters/ and hw_counters/, under the names that monitoring tools know.
#pragma once

#include "dropin/hooks/device_description.hpp"
#include "transport/counters.hpp"

namespace softhca::dropin {

/// `read` is called each time that a counter's file is opened.
void describe_counters(PortDescription& port, const std::function<transport::Counters()>& read);

}  // namespace softhca::dropin
