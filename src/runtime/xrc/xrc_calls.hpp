// What the processes of an XRC domain say to each other.
#pragma once

#include "core/transport/xrc/xrc_queue.hpp"

namespace softhca::runtime {

/// The first byte of a call.
enum class XrcCall : std::uint8_t {
  kRequest,    ///< An Ingress, a transport::XrcRequest and its payload. An XrcResponse answers.
  kQpCommand,  ///< An XrcCommand. An XrcCommandReport answers it.
  kQpEvent,    ///< An XrcEvent.
};

/// The bytes of a read follow it.
struct XrcResponse {
  std::uint64_t found;
  /// 0 for success.
  std::uint32_t cause;
  std::uint32_t fault;
  Cause::Words facts;
};

/// One create or open of a receive QP.
enum class XrcHold : std::uint64_t {};

/// What the holder of a receive QP asks of the process in which it runs.
struct XrcCommand {
  enum class Action : std::uint32_t { kOpen, kModify, kQuery, kRelease };
  Action action;
  Qpn qp;
  XrcHold hold;
  std::int64_t mask;
  transport::XrcDomain domain;
  ibv_qp_attr attributes;
};

struct XrcCommandReport {
  /// 0 or an errno.
  std::uint64_t error;
  ibv_qp_attr attributes;
};

struct XrcEvent {
  XrcHold hold;
  std::uint64_t type;
};

}  // namespace softhca::runtime
