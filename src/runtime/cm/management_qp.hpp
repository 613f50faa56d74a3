#pragma once

#include "core/cm/packet.hpp"
#include "core/wire/packet.hpp"
#include "os/event_loop.hpp"
#include "runtime/links/udp/udp_reader.hpp"
#include "runtime/links/udp/udp_socket.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

/// That of every packet from one connection manager to another.
wire::Header management_header(Psn psn);

/// QP 1 on the network: connection manager (CM) messages to and from other hosts.
class ManagementQp {
 public:
  /// Both run on the progress thread.
  struct Handlers {
    std::function<void(const cm::Packet&, const Ingress&)> on_packet;
    /// One of our packets has come back inside an ICMP port-unreachable.
    std::function<void(const cm::Packet&)> on_bounce;
  };

  ManagementQp(std::uint16_t udp_port, Port& port, Log& log, EventLoop& loop, Handlers handlers);

  void receive(const Datagrams& datagrams) const;
  /// Call from one thread at a time. A packet that cannot be sent is lost.
  void send(const cm::Packet& packet);

 private:
  static constexpr std::size_t kDatagramSize = 280;
  using Datagram = std::array<std::uint8_t, kDatagramSize>;

  const SendingSocket* socket_for(const Gid& destination);
  void collect_errors(const Descriptor& socket) const;

  std::uint16_t udp_port_;
  Port& port_;
  Log& log_;
  EventLoop& loop_;
  Handlers handlers_;

  SendingSocket ipv4_;
  SendingSocket ipv6_;
  Psn next_psn_;
};

}  // namespace softhca::runtime
