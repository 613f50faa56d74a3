#pragma once

#include "core/transport/xrc/xrc_queue.hpp"
#include "runtime/device/device.hpp"
#include "runtime/directory/rpc.hpp"

namespace softhca::runtime {

/// Carries XRC requests from the process that has the queue pair to the one that has the queue,
/// and runs those that others bring.
class XrcForwarding final : public transport::XrcForwarder {
 public:
  XrcForwarding(const Devices& devices, Rpc& rpc) : devices_{devices}, rpc_{rpc} {}

  /// Says where the requests of a queue pair of this process enter the host. A queue's process
  /// refuses those that its own port might not have admitted.
  void set_ingress(Qpn qp, const Ingress& ingress);

  bool carry(const transport::XrcRequest& request, Bytes payload) override;

  void answer(const PeerChannel& caller, Bytes call, const Rpc::Reply& reply);
  /// Frees the receives that its unfinished messages hold.
  void on_caller_gone(const PeerChannel& caller);

 private:
  struct Call {
    transport::XrcRequest request;
    Rpc::Message message;
  };

  void send_waiting_calls();
  void deliver_outcome(const transport::XrcRequest& request, std::optional<Bytes> answer);

  const Devices& devices_;
  Rpc& rpc_;
  /// Keeps calls in order, whichever threads send them. Taken before a shard's lock.
  std::mutex sending_mutex_;
  /// Guards the next two members. Taken after a shard's lock.
  std::mutex mutex_;
  std::vector<Call> waiting_calls_;
  /// By the numbers of the queue pairs whose peer is on another host.
  std::map<Qpn, Ingress> ingresses_;
  /// The first packet of each unfinished message, by caller and QP number.
  std::map<std::pair<const PeerChannel*, std::uint32_t>, transport::XrcRequest> unfinished_;
};

}  // namespace softhca::runtime
