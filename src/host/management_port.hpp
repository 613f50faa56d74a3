#pragma once

#include "cm/packet.hpp"
#include "host/surroundings.hpp"
#include "host/udp_port.hpp"
#include "host/udp_reader.hpp"
#include "host/udp_socket.hpp"

namespace softhca::host {

/// QP 1 on the network: connection manager (CM) messages to and from other hosts.
///
/// All the processes of a fabric share the socket that QP 1's packets come to. Only the one that
/// holds the reader's name reads it, since two readers could swap an RTU and the DREQ after it.
/// The others stand by, for when that one dies or is stopped.
class ManagementPort {
 public:
  /// Both run on the progress thread.
  struct Handlers {
    std::function<void(const cm::Packet&)> on_packet;
    /// One of our packets has come back inside an ICMP port-unreachable.
    std::function<void(const cm::Packet&)> on_bounce;
  };

  ManagementPort(const Surroundings& surroundings, EventLoop& loop, Handlers handlers);

  /// Starts to receive. Takes none of the caller's locks.
  Result<> listen(const UdpPort& port);

  /// Call from one thread at a time. A packet that cannot be sent is lost.
  void send(const cm::Packet& packet);

 private:
  static constexpr std::size_t kDatagramSize = 280;
  using Datagram = std::array<std::uint8_t, kDatagramSize>;

  void on_readable();
  void check_on_reader();
  Datagram peek() const;
  void receive();
  const SendingSocket* socket_for(const Gid& destination);
  void collect_errors(const Descriptor& socket) const;

  const Surroundings& surroundings_;
  EventLoop& loop_;
  Handlers handlers_;

  Descriptor socket_;
  Descriptor reader_name_;
  std::unique_ptr<UdpReader> reader_;
  EventLoop::Alarm& standby_;
  Datagram last_seen_{};

  SendingSocket ipv4_;
  SendingSocket ipv6_;
  Psn next_psn_;
};

}  // namespace softhca::host
