#pragma once

#include "core/base/time.hpp"

namespace softhca {

inline Instant now() { return std::chrono::steady_clock::now(); }

}  // namespace softhca
