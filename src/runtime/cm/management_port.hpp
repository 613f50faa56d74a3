#pragma once

#include "core/cm/packet.hpp"
#include "core/wire/packet.hpp"
#include "runtime/links/udp/shared_socket.hpp"
#include "runtime/links/udp/udp_socket.hpp"

namespace softhca::runtime {

/// That of every packet from one connection manager to another.
wire::Header management_header(Psn psn);

/// QP 1 on the network: connection manager (CM) messages to and from other hosts. Whatever else
/// comes to the shared socket, it hands to the network.
class ManagementPort {
 public:
  /// Both run on the progress thread.
  struct Handlers {
    std::function<void(const cm::Packet&, const Ingress&)> on_packet;
    /// One of our packets has come back inside an ICMP port-unreachable.
    std::function<void(const cm::Packet&)> on_bounce;
  };

  ManagementPort(const Surroundings& surroundings, EventLoop& loop, Handlers handlers);

  /// Starts to receive. Takes none of the caller's locks.
  Result<> listen(const UdpPort& port) { return socket_.listen(port); }
  void prepare_for_exit() const { socket_.prepare_for_exit(); }

  /// Call from one thread at a time. A packet that cannot be sent is lost.
  void send(const cm::Packet& packet);

 private:
  static constexpr std::size_t kDatagramSize = 280;
  using Datagram = std::array<std::uint8_t, kDatagramSize>;

  void receive(const Datagrams& datagrams) const;
  const SendingSocket* socket_for(const Gid& destination);
  void collect_errors(const Descriptor& socket) const;

  const Surroundings& surroundings_;
  EventLoop& loop_;
  Handlers handlers_;

  SharedSocket socket_;
  SendingSocket ipv4_;
  SendingSocket ipv6_;
  Psn next_psn_;
};

}  // namespace softhca::runtime
