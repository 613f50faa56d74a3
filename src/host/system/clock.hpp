#pragma once

#include "base/time.hpp"

namespace softhca::host {

inline Instant now() { return std::chrono::steady_clock::now(); }

}  // namespace softhca::host
