// Everything that --check can say. The names appear in suppressions and JSON, so they never change.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace softhca::check {

enum class Check : std::uint8_t {
  kSendBufferChanged,
  kReceiveBufferShared,
  kMemoryReleased,
  kReleasedMemoryUsed,
  kStaleKey,
  kUnknownKey,
  kSwappedKeys,
  kNeverSignaled,
  kQueueOverrun,
  kCqOverrun,
  kLostWakeup,
  kUnacknowledgedEvents,
  kExcessAcknowledgement,
  kDestroyedObject,
  kInheritedObject,
  kMtuMismatch,
  kPsnMismatch,
  kReadDepthMismatch,
  kRefusedCall,
  kAliveAtExit,
};

enum class Severity : std::uint8_t {
  kError,
  kWarning,  ///< Some programs do it on purpose. It fails the run all the same.
  kNote,     ///< Never changes the exit status.
};

struct CheckEntry {
  std::string_view name;
  Severity severity;
  /// Why a real adapter cares, and what to do.
  std::string_view why;
};

/// In the order of `Check`.
std::span<const CheckEntry> all_checks();
const CheckEntry& entry_of(Check check);
std::string_view name_of(Severity severity);

}  // namespace softhca::check
