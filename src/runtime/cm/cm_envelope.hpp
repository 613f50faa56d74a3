#pragma once

#include "core/base/time.hpp"
#include "core/cm/packet.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::runtime {

/// What the connection managers (CMs) of one host's processes send each other.
struct CmEnvelope {
  enum class Kind : std::uint16_t {
    kPacket,     ///< From `source` to `destination`, made by the sender or passed on by it.
    kEmptyHost,  ///< After `since`, nothing at `destination` had the RoCE port open.
    kAnswer,     ///< To a packet that the receiver passed on. The receiver puts it on the network.
  };

  Kind kind = Kind::kPacket;
  std::array<std::uint16_t, 3> reserved{};
  Ingress ingress;
  Instant since{};
  Gid source;
  Gid destination;
  wire::Mad mad{};
};

}  // namespace softhca::runtime
