#pragma once

#include <deque>
#include <map>
#include <vector>

#include "core/cm/manager.hpp"
#include "runtime/cm/cm_envelope.hpp"
#include "runtime/cm/cm_environment.hpp"
#include "runtime/cm/cm_tap.hpp"
#include "runtime/cm/management_qp.hpp"
#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// Takes each message of the connection manager (CM) to the host, and there to the process, that it
/// is for. Not thread-safe.
class CmRouter {
 public:
  struct Ways {
    const Settings& settings;
    Log& log;
    Directory& directory;
    UdpReceiver& udp;
    const CmPorts& ports;
    ManagementQp& management_qp;
    CmTap& tap;
  };

  /// `manager` is that of this process, which the others know as `self`.
  CmRouter(const Ways& ways, const PortClaims& claims, cm::Manager& manager, cm::Owner self);

  /// Sends what the manager has made, and what fault rules have delayed until now.
  void send_all(Instant time);
  /// For a process that exits: sends what fault rules are still delaying.
  void send_delayed(Instant time);
  /// To every other process of this host.
  void broadcast(const CmEnvelope& envelope);

  /// Takes a message for any process of this host.
  void take_for_host(const cm::Packet& packet, const Ingress& ingress, Instant time);
  void take_envelope(const CmEnvelope& envelope, cm::Owner sender, Instant time);

  /// When release_held() and send_all() are next needed.
  Instant deadline(Instant time) const;
  void release_held(Instant time);

 private:
  /// A request's source and the identifier that it has there.
  using RequestKey = std::pair<Gid, cm::CommId>;

  void send_from_port(const cm::Packet& packet, Instant time);
  void route(const cm::Packet& packet, Instant time);
  void deliver(const cm::Packet& packet, const Ingress& ingress, cm::Owner reader, Instant time);
  void turn_away(const cm::Packet& packet, const Ingress& ingress, cm::Owner reader);
  void send_to_network(const cm::Packet& packet, ManagementQp::Exit exit);
  void send_within_host(const cm::Packet& packet, const Ingress& ingress, Instant time);
  void release_early_requests(Instant time);
  void release_prompt_refusals(Instant time);
  cm::Owner addressee_of_request(const cm::Packet& packet, const wire::CmService& service);
  /// Returns false if there is no such process.
  bool send_envelope(cm::Owner receiver, const CmEnvelope& envelope);

  const Settings& settings_;
  Log& log_;
  Directory& directory_;
  UdpReceiver& udp_;
  const CmPorts& ports_;
  ManagementQp& management_qp_;
  CmTap& tap_;
  const PortClaims& claims_;
  cm::Manager& manager_;
  cm::Owner self_;

  /// Where the latest requests went, oldest first in `request_order_`.
  std::map<RequestKey, cm::Owner> request_routes_;
  std::deque<RequestKey> request_order_;

  /// A request for a port that is bound, and may be about to listen.
  struct EarlyRequest {
    cm::Packet packet;
    Ingress ingress;
    wire::CmService service;
    Instant deadline;
  };
  std::vector<EarlyRequest> early_requests_;

  /// Whether a request has left during this send_all().
  bool has_asked_ = false;
  /// The refusals of such requests that were made at once, each with the time when it may arrive.
  std::deque<std::pair<Instant, cm::Packet>> prompt_refusals_;
};

}  // namespace softhca::runtime
