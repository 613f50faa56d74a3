#include "runtime/cm/management_qp.hpp"

#include <netinet/in.h>
// The kernel's headers define the IPv6 types unless the C library's came first.
#include <linux/errqueue.h>

#include <fmt/format.h>

#include "os/raw_call.hpp"
#include "os/socket_address.hpp"

namespace softhca::runtime {
namespace {

constexpr wire::Opcode kManagementOpcode{wire::Service::kUd, wire::Operation::kSendOnly};
constexpr std::size_t kPacketSize = wire::packet_size(kManagementOpcode, sizeof(wire::Mad));
using Datagram = std::array<std::uint8_t, kPacketSize + wire::kIcrcSize>;

bool says_port_unreachable(msghdr& message) {
  for (cmsghdr* option = CMSG_FIRSTHDR(&message); option != nullptr;
       option = CMSG_NXTHDR(&message, option)) {
    if ((option->cmsg_level == IPPROTO_IP && option->cmsg_type == IP_RECVERR) ||
        (option->cmsg_level == IPPROTO_IPV6 && option->cmsg_type == IPV6_RECVERR)) {
      return load_unaligned<sock_extended_err>(CMSG_DATA(option)).ee_errno == ECONNREFUSED;
    }
  }
  return false;
}

}  // namespace

wire::Header management_header(Psn psn) {
  return {.opcode = kManagementOpcode,
          .dest_qp = kManagementQpn,
          .psn = psn,
          .source_qp = kManagementQpn,
          .queue_key = wire::kManagementQkey};
}

std::optional<wire::CmMessage> cm_message_in(Bytes bytes) {
  wire::Packet packet;
  if (!wire::parse(bytes, packet) || packet.header.opcode != kManagementOpcode ||
      packet.header.dest_qp != kManagementQpn || packet.header.queue_key != wire::kManagementQkey) {
    return std::nullopt;
  }
  return wire::decode_mad(packet.payload);
}

void ManagementQp::send(const cm::Packet& packet, Exit exit) {
  const SendingSocket* socket = socket_for(packet.destination);
  if (socket == nullptr) return;

  const wire::Mad mad = wire::encode_mad(packet.message);
  const wire::Header header = management_header(std::exchange(next_psn_, next_psn_ + 1));
  const wire::Envelope envelope{{packet.source, packet.destination}, socket->port, udp_port_};
  Datagram datagram{};
  std::ranges::copy(mad, wire::write_headers(header, mad.size(), datagram.data()));
  wire::write_icrc(envelope, 0, datagram);

  // An ICMP error about an earlier packet fails the next send, whatever its destination.
  constexpr int kTries = 8;
  long result = -1;
  for (int tries = 0; result < 0 && result != -EAGAIN && tries < kTries; ++tries) {
    result = exit.is_forced ? send_through(*socket, envelope, exit.interface, datagram)
                            : send_along(*socket, envelope, exit.interface, datagram);
  }
  if (result < 0) {
    log_.trace(fmt::format("cannot send a {} to {}: {}", name_of(packet.message.body),
                           packet.destination.to_string(),
                           strerrordesc_np(static_cast<int>(-result))));
  }
}

/// These are not the sockets of the data path, whose sends an ICMP error must not fail.
const SendingSocket* ManagementQp::socket_for(const Gid& destination) {
  const bool is_ipv4 = destination.is_ipv4();
  SendingSocket& socket = is_ipv4 ? ipv4_ : ipv6_;
  if (socket.descriptor) return &socket;
  auto opened = open_sending_socket(is_ipv4 ? AF_INET : AF_INET6);
  if (!opened) {
    log_.notice(describe(opened.error()));
    return nullptr;
  }
  socket = std::move(*opened);

  constexpr int kOn = 1;
  constexpr int kRoomForErrors = 128 * 1024;
  const int number = socket.descriptor.get();
  setsockopt(number, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, is_ipv4 ? IP_RECVERR : IPV6_RECVERR, &kOn,
             sizeof kOn);
  setsockopt(number, SOL_SOCKET, SO_RCVBUF, &kRoomForErrors, sizeof kRoomForErrors);
  loop_.watch(socket.descriptor, [this, &socket] { collect_errors(socket.descriptor); });
  return &socket;
}

void ManagementQp::collect_errors(const Descriptor& socket) const {
  SocketAddress destination;
  Datagram datagram{};
  iovec vector{datagram.data(), datagram.size()};
  alignas(cmsghdr) std::array<std::uint8_t, 256> control{};
  msghdr message{.msg_name = destination.get(),
                 .msg_namelen = sizeof destination,
                 .msg_iov = &vector,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (raw_call(SYS_recvmsg, socket.get(), &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) {
    // Then someone has sent a datagram here, which would keep waking us.
    raw_call(SYS_recvfrom, socket.get(), nullptr, 0, MSG_DONTWAIT, nullptr, nullptr);
    return;
  }
  if (!says_port_unreachable(message)) return;
  if (const auto ours = cm_message_in(Bytes{datagram}.first(kPacketSize))) {
    on_bounce_({.destination = destination.gid(), .message = *ours});
  }
}

}  // namespace softhca::runtime
