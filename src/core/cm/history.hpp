// The states of a connection, and the memory of how it got to the present one.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/time.hpp"

namespace softhca::cm {

/// Numbered as in the logs of Linux. A state named for an MRA is the one before it, once the side
/// that owes an answer has asked for patience.
enum class State : std::uint8_t {
  kIdle,
  kListen,
  kReqSent,
  kReqReceived,
  kMraReqSent,
  kMraReqReceived,
  kRepSent,
  kRepReceived,
  kMraRepSent,
  kMraRepReceived,
  kEstablished,
  kDreqSent,
  kDreqReceived,
  kTimeWait,
  kSidrReqSent,
  kSidrReqReceived,
};

/// The specification's name, such as "MRA_REQ_RCVD".
std::string_view name_of(State state);

struct Transition {
  Instant when;
  State to = State::kIdle;
  /// A string literal, such as "REP arrived".
  const char* trigger = "";
};

/// The last transitions of one connection.
class History {
 public:
  static constexpr std::size_t kCapacity = 8;

  void record(const Transition& transition) { ring_[count_++ % kCapacity] = transition; }

  /// Oldest first.
  std::vector<Transition> transitions() const;
  /// For example "REQ_SENT (connect) -> IDLE (REJ arrived, +0.2 ms)".
  std::string to_string() const;

 private:
  std::array<Transition, kCapacity> ring_;
  std::size_t count_ = 0;
};

}  // namespace softhca::cm
