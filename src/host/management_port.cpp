#include "host/management_port.hpp"

#include <netinet/in.h>
// The kernel's headers define the IPv6 types unless the C library's came first.
#include <linux/errqueue.h>

#include <fmt/format.h>

#include "host/clock.hpp"
#include "host/log.hpp"
#include "host/network.hpp"
#include "host/port.hpp"
#include "host/raw_call.hpp"
#include "wire/packet.hpp"

namespace softhca::host {
namespace {

constexpr wire::Opcode kManagementOpcode{wire::Service::kUd, wire::Operation::kSendOnly};
/// How long a packet may wait for the reader before another process takes it.
constexpr Duration kPatienceWithReader = 200ms;

std::optional<wire::CmMessage> cm_message_in(Bytes bytes) {
  wire::Packet packet;
  if (!wire::parse(bytes, packet) || packet.header.opcode != kManagementOpcode ||
      packet.header.dest_qp != kManagementQpn || packet.header.queue_key != wire::kManagementQkey) {
    return std::nullopt;
  }
  return wire::decode_mad(packet.payload);
}

/// Sends from `path.source`, so that a reply leaves from the address that was dialled.
long send_along(const Descriptor& socket, const wire::Envelope& envelope, std::uint32_t scope,
                MutableBytes datagram) {
  const wire::Path& path = envelope.path;
  SocketAddress destination{path.destination, envelope.destination_port, scope};
  iovec vector{datagram.data(), datagram.size()};
  alignas(cmsghdr) std::array<std::uint8_t, CMSG_SPACE(sizeof(in6_pktinfo))> control{};
  msghdr message{.msg_name = destination.get(),
                 .msg_namelen = destination.size(),
                 .msg_iov = &vector,
                 .msg_iovlen = 1,
                 .msg_control = control.data()};
  const auto set_source = [&](int level, int type, const auto& value) {
    store_unaligned(control.data(), cmsghdr{CMSG_LEN(sizeof value), level, type});
    store_unaligned(&control[CMSG_LEN(0)], value);
    message.msg_controllen = CMSG_SPACE(sizeof value);
  };
  if (path.destination.is_ipv4()) {
    set_source(IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = {htobe32(path.source.ipv4())}});
  } else {
    set_source(IPPROTO_IPV6, IPV6_PKTINFO,
               in6_pktinfo{load_unaligned<in6_addr>(&path.source),
                           path.source.is_link_local() ? scope : 0});
  }
  return raw_call(SYS_sendmsg, socket.get(), &message, 0);
}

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

ManagementPort::ManagementPort(const Surroundings& surroundings, EventLoop& loop, Handlers handlers)
    : surroundings_{surroundings},
      loop_{loop},
      handlers_{std::move(handlers)},
      standby_{loop.add_alarm([this] { check_on_reader(); })} {
  static_assert(kDatagramSize ==
                wire::packet_size(kManagementOpcode, sizeof(wire::Mad)) + wire::kIcrcSize);
}

// ---- Receiving ----

Result<> ManagementPort::listen(const UdpPort& port) {
  if (socket_) return {};
  return port.socket_for(adapter::block_of(kManagementQpn)).map([&](Descriptor socket) {
    socket_ = std::move(socket);
    loop_.watch_once(socket_, [this] { on_readable(); });
  });
}

void ManagementPort::on_readable() {
  if (!reader_name_) {
    reader_name_ = hold_name(surroundings_.switchboard.name_for(
        fmt::format("cm-reader/{}", surroundings_.settings.port)));
  }
  if (reader_name_) {
    receive();
    loop_.rearm(socket_);
  } else {
    last_seen_ = peek();
    standby_.set(now() + kPatienceWithReader);
  }
}

void ManagementPort::check_on_reader() {
  constexpr int kMostReadsForOthers = 256;
  if (last_seen_ != Datagram{} && peek() == last_seen_) {
    for (int reads = 0; reads < kMostReadsForOthers && peek() != Datagram{}; ++reads) receive();
  }
  loop_.rearm(socket_);
}

/// The packet that has waited longest, marked so that it is never all zeroes. Zeroes if none.
ManagementPort::Datagram ManagementPort::peek() const {
  Datagram head{};
  const long size = raw_call(SYS_recvfrom, socket_.get(), head.data(), head.size(),
                             MSG_PEEK | MSG_DONTWAIT, nullptr, nullptr);
  head.back() = size >= 0 ? 1 : 0;
  return head;
}

void ManagementPort::receive() {
  if (!reader_) reader_ = std::make_unique<UdpReader>(surroundings_.settings.port);
  for (const Datagrams& datagrams : reader_->read(socket_)) {
    const wire::Path& path = datagrams.envelope.path;
    if (path.destination.is_multicast()) continue;
    datagrams.for_each_packet([&](Bytes packet, bool is_intact) {
      if (const auto message = is_intact ? cm_message_in(packet) : std::nullopt) {
        handlers_.on_packet({path.source, path.destination, *message});
      } else {
        surroundings_.network.count_discard(is_intact);
      }
    });
  }
}

// ---- Sending ----

void ManagementPort::send(const cm::Packet& packet) {
  const SendingSocket* socket = socket_for(packet.destination);
  if (socket == nullptr) return;

  const wire::Mad mad = wire::encode_mad(packet.message);
  const wire::Header header{.opcode = kManagementOpcode,
                            .dest_qp = kManagementQpn,
                            .psn = std::exchange(next_psn_, next_psn_ + 1),
                            .queue_key = wire::kManagementQkey,
                            .source_qp = kManagementQpn};
  const wire::Envelope envelope{
      {packet.source, packet.destination}, socket->port, surroundings_.settings.port};
  Datagram datagram{};
  std::ranges::copy(mad, wire::write_headers(header, mad.size(), datagram.data()));
  wire::write_icrc(envelope, 0, datagram);

  // An ICMP error about an earlier packet fails the next send, whatever its destination.
  constexpr int kTries = 8;
  long result = -1;
  for (int tries = 0; result < 0 && result != -EAGAIN && tries < kTries; ++tries) {
    result =
        send_along(socket->descriptor, envelope, surroundings_.port.interface_index(), datagram);
  }
  if (result < 0) {
    surroundings_.log.trace(fmt::format("cannot send a {} to {}: {}", name_of(packet.message.body),
                                        packet.destination.to_string(),
                                        strerrordesc_np(static_cast<int>(-result))));
  }
}

/// These are not the sockets of the data path, whose sends an ICMP error must not fail.
const SendingSocket* ManagementPort::socket_for(const Gid& destination) {
  const bool is_ipv4 = destination.is_ipv4();
  SendingSocket& socket = is_ipv4 ? ipv4_ : ipv6_;
  if (socket.descriptor) return &socket;
  auto opened = open_sending_socket(is_ipv4 ? AF_INET : AF_INET6);
  if (!opened) {
    surroundings_.log.notice(describe(opened.error()));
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

void ManagementPort::collect_errors(const Descriptor& socket) const {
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
  if (const auto ours = cm_message_in(Bytes{datagram}.first(kDatagramSize - wire::kIcrcSize))) {
    handlers_.on_bounce({.destination = destination.gid(), .message = *ours});
  }
}

}  // namespace softhca::host
