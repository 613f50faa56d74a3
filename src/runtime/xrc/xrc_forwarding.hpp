#pragma once

#include <set>

#include "core/device/platform.hpp"
#include "core/transport/xrc/xrc_queue.hpp"
#include "runtime/ports/port.hpp"
#include "runtime/xrc/call_lines.hpp"

namespace softhca::runtime {

/// Carries XRC requests from the process that has the queue pair to the one that has the queue,
/// and runs those that others bring.
class XrcForwarding final : public transport::XrcForwarder {
 public:
  XrcForwarding(adapter::Platform& platform, const Port& port, CallLines& lines)
      : platform_{platform}, port_{port}, lines_{lines} {}

  /// Says whether the requests of a queue pair of this process come from another host. A queue's
  /// process refuses those that its own port might not have admitted.
  void set_remote(Qpn qp, bool is_remote);

  bool carry(const transport::XrcRequest& errand, Bytes payload) override;

  void answer(CallLines::CallerId caller, Bytes request, const CallLines::Reply& reply);
  /// Frees the receives that its unfinished messages hold.
  void on_caller_gone(CallLines::CallerId caller);

 private:
  Ingress ingress_of(Qpn qp);
  void deliver_outcome(const transport::XrcRequest& errand, std::optional<Bytes> answer);
  adapter::LockedShard lock_shard_of(const transport::XrcRequest& errand);

  adapter::Platform& platform_;
  const Port& port_;
  CallLines& lines_;
  /// Taken after a lane's lock.
  std::mutex remote_qps_mutex_;
  /// The numbers of the queue pairs whose peer is on another host.
  std::set<std::uint32_t> remote_qps_;
  /// The first packet of each unfinished message, by caller and QP number.
  std::map<std::pair<CallLines::CallerId, std::uint32_t>, transport::XrcRequest> unfinished_;
};

}  // namespace softhca::runtime
