// Everything that softhca does for the sake of a particular program or library, and that an adapter
// does not do. Some quirks hide a race of that program, so --verbose says whenever one applies.
#pragma once

#include "runtime/observe/log.hpp"

namespace softhca::runtime {

enum class Quirk : std::uint8_t {
  kEarlyRequest,
  kListenAgain,
  kCloseUnderEventThread,
  kLoopbackWithoutDevice,
  kRsocketAddress,
  kDefaultPdAfterFork,
  kDeviceIndex,
  kUcxBrk,
  kRegistrationCache,
  kNewerVerbs,
};

void trace_quirk(const Log& log, Quirk quirk);

}  // namespace softhca::runtime
