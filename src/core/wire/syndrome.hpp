#pragma once

#include <array>
#include <cstdint>

#include "core/base/time.hpp"

namespace softhca::wire {

/// Why a responder sent a negative acknowledgement (NAK).
enum class NakCode : std::uint8_t {
  kSequence = 0,
  kInvalidRequest = 1,
  kRemoteAccess = 2,
  kRemoteOperation = 3,
  kInvalidXrcRequest = 4,
};

/// The first byte of an acknowledgement header.
class Syndrome {
 public:
  enum class Type : std::uint8_t { kAck = 0, kReceiverNotReady = 1, kReserved = 2, kNak = 3 };

  /// An acknowledgement with no credit information.
  constexpr Syndrome() = default;
  constexpr explicit Syndrome(std::uint8_t value) : value_{value} {}

  static constexpr Syndrome receiver_not_ready(std::uint8_t timer_code) {
    return Syndrome(0x20 | (timer_code & 0x1f));
  }
  static constexpr Syndrome nak(NakCode code) {
    return Syndrome(0x60 | static_cast<std::uint8_t>(code));
  }

  constexpr std::uint8_t value() const { return value_; }
  constexpr Type type() const { return static_cast<Type>(value_ >> 5 & 3); }
  constexpr NakCode nak_code() const { return static_cast<NakCode>(value_ & 0x1f); }

  /// How long a receiver that is not ready asks the requester to wait.
  constexpr Duration not_ready_delay() const {
    constexpr std::array<int, 32> kTensOfMicroseconds{
        65536, 1,    2,    3,    4,    6,     8,     12,    16,    24,   32,
        48,    64,   96,   128,  192,  256,   384,   512,   768,   1024, 1536,
        2048,  3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152};
    return 10us * kTensOfMicroseconds[value_ & 0x1f];
  }

  constexpr bool operator==(const Syndrome&) const = default;

 private:
  std::uint8_t value_ = 0x1f;
};

}  // namespace softhca::wire
