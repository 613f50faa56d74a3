#pragma once

#include "core/transport/environment.hpp"

namespace softhca::transport {

/// Sees what arrives at a shard and what is posted to it, to record it or to make it fail. A shard
/// has none unless the user has asked for that.
class Inspector {
 public:
  struct InjectedFailure {
    Cause cause;
    /// For the request. With none, the whole queue pair fails at once, and flushes it.
    std::optional<ibv_wc_status> status;
    std::optional<ibv_event_type> event;
  };

  virtual ~Inspector() = default;

  /// Returns false to lose the packet.
  virtual bool admit(const Arrival& packet) = 0;
  virtual bool is_port_down(PortNumber /*port*/) const { return false; }
  /// Asked once for each send request. `only` is the opcode that would carry all of it.
  virtual std::optional<InjectedFailure> judge(const Gid& peer, Qpn qp, wire::Opcode only) = 0;
};

}  // namespace softhca::transport
