#pragma once

#include "core/base/time.hpp"

namespace softhca {

/// The real or a simulated clock, for the parts of the core that need the time too seldom to be
/// handed it in every call.
class Clock {
 public:
  virtual Instant now() const = 0;

 protected:
  ~Clock() = default;
};

}  // namespace softhca
