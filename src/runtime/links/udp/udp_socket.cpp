#include "runtime/links/udp/udp_socket.hpp"

#include <linux/sock_diag.h>
#include <linux/udp.h>

#include "os/random.hpp"
#include "os/raw_call.hpp"
#include "os/socket_address.hpp"

namespace softhca::runtime {
namespace {

/// The C library names this option only from version 2.30.
constexpr int kIpv6MulticastAll = 29;

/// The kernel grants as much of this as its limit allows, which by default is far less.
constexpr int kWantedBuffer = 4 << 20;
constexpr int kUdpFlags = SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

bool set_option(const Descriptor& socket, int level, int name, int value = 1) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

bool bind_to(const Descriptor& socket, const SocketAddress& address) {
  return bind(socket.get(), address.get(), address.size()) == 0;
}

Gid wildcard_of(int family) { return family == AF_INET ? Gid::from_ipv4(INADDR_ANY) : Gid{}; }

void set_sending_options(const Descriptor& made, int family) {
  // An IPv6 socket may send IPv4 too.
  set_option(made, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
  if (family == AF_INET6) set_option(made, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
  set_option(made, SOL_SOCKET, SO_SNDBUF, kWantedBuffer);
}

void set_receiving_options(const Descriptor& made, int family, Sharing sharing) {
  if (family == AF_INET6) {
    set_option(made, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_option(made, IPPROTO_IPV6, IPV6_RECVPKTINFO);
    set_option(made, IPPROTO_IPV6, IPV6_RECVTCLASS);
    set_option(made, IPPROTO_IPV6, IPV6_RECVHOPLIMIT);
    set_option(made, IPPROTO_IPV6, kIpv6MulticastAll, 0);
    // RoCE adapters send no UDP checksum, even over IPv6.
    set_option(made, IPPROTO_UDP, UDP_NO_CHECK6_RX);
  } else {
    set_option(made, IPPROTO_IP, IP_PKTINFO);
  }
  set_option(made, IPPROTO_IP, IP_RECVTOS);
  set_option(made, IPPROTO_IP, IP_RECVTTL);
  set_option(made, IPPROTO_IP, IP_MULTICAST_ALL, 0);
  set_option(made, IPPROTO_UDP, UDP_GRO);
  set_option(made, SOL_SOCKET, SO_RCVBUF, kWantedBuffer);
  if (sharing == Sharing::kGroup) set_option(made, SOL_SOCKET, SO_REUSEPORT);
}

int level_of(const wire::Path& path) {
  return path.destination.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6;
}

int hop_limit_of(const wire::Path& path) { return std::max<int>(path.hop_limit, 1); }

/// Switches spread flows by the source port, which adapters take from 0xc000 up.
bool bind_source_port(const Descriptor& socket, const Gid& address) {
  constexpr std::uint16_t kFirstPort = 0xc000;
  constexpr int kTries = 8;
  for (int tries = 0; tries < kTries; ++tries) {
    if (bind_to(socket, {address, static_cast<std::uint16_t>(kFirstPort | random_number())}))
      return true;
    if (errno != EADDRINUSE) break;
  }
  return bind_to(socket, {address, 0});
}

/// Binds it to `source` if that can be done, and otherwise to every address.
Result<SendingSocket> open_sender(int family, std::optional<Gid> source) {
  auto made = Descriptor::from(socket, family, kUdpFlags, 0);
  if (!made) return system_error("make a UDP socket");
  set_sending_options(made, family);
  // Nothing is read from it, unless PathReports watches it.
  set_option(made, SOL_SOCKET, SO_RCVBUF, 0);

  if (source && !bind_source_port(made, *source)) source.reset();
  const bool is_bound = source || bind_source_port(made, wildcard_of(family));
  SocketAddress address;
  socklen_t size = sizeof address;
  if (!is_bound || getsockname(made.get(), address.get(), &size) != 0) {
    return system_error("bind a UDP socket");
  }
  // Linux before 4.18 ignores the option on a send, and would make one datagram of a batch.
  // So does gVisor, which agrees to any value here.
  const bool cuts_batches = !set_option(made, IPPROTO_UDP, UDP_SEGMENT, -1) &&
                            set_option(made, IPPROTO_UDP, UDP_SEGMENT, 0);
  return SendingSocket{std::move(made), address.port(), cuts_batches, source};
}

bool tie_to_interface(const Descriptor& socket, bool is_ipv4, std::uint32_t interface) {
  if (set_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(interface))) return true;
  // Before Linux 5.7 that needs a privilege. For IPv6 this one is only a preference.
  return set_option(socket, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
                    is_ipv4 ? IP_UNICAST_IF : IPV6_UNICAST_IF,
                    static_cast<int>(htobe32(interface)));
}

/// Where a packet leaves the host.
struct Egress {
  /// For link-local addresses and groups, and for every packet if it `is_forced`.
  std::uint32_t interface;
  bool is_forced;
};

/// The ancillary data of one sendmsg().
class SendOptions {
 public:
  template <typename T>
  void add(int level, int type, const T& value) {
    const cmsghdr header{
        .cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
    std::memcpy(&bytes_[size_], &header, sizeof header);
    store_unaligned(&bytes_[size_ + CMSG_LEN(0)], value);
    size_ += CMSG_SPACE(sizeof value);
  }

  /// Adds what `socket` would not give a packet of `path` by itself.
  void add(const wire::Path& path, Egress egress, const SendingSocket& socket) {
    const bool is_ipv4 = path.destination.is_ipv4();
    const bool is_multicast = path.destination.is_multicast();
    if (is_multicast || egress.is_forced || socket.source != path.source) add_source(path, egress);
    if (is_multicast || socket.hop_limit != hop_limit_of(path)) {
      add(level_of(path), is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, hop_limit_of(path));
    }
    if (socket.traffic_class != path.traffic_class) {
      add(level_of(path), is_ipv4 ? IP_TOS : IPV6_TCLASS, int{path.traffic_class});
    }
  }

  void* data() { return bytes_.data(); }
  std::size_t size() const { return size_; }

 private:
  void add_source(const wire::Path& path, Egress egress) {
    if (path.destination.is_ipv4()) {
      return add(
          IPPROTO_IP, IP_PKTINFO,
          in_pktinfo{.ipi_ifindex = egress.is_forced ? static_cast<int>(egress.interface) : 0,
                     .ipi_spec_dst = {htobe32(path.source.ipv4())}});
    }
    // IPv4 sends to a group from the source's interface. IPv6 would take any.
    const bool needs_interface =
        egress.is_forced || path.source.is_link_local() || path.destination.is_multicast();
    add(IPPROTO_IPV6, IPV6_PKTINFO,
        in6_pktinfo{load_unaligned<in6_addr>(&path.source),
                    needs_interface ? egress.interface : 0});
  }

  alignas(cmsghdr) std::array<std::uint8_t, 128> bytes_{};
  std::size_t size_ = 0;
};

long send_datagrams(const SendingSocket& socket, const wire::Envelope& envelope, Egress egress,
                    Bytes datagrams, std::uint16_t segment_size) {
  SocketAddress destination{envelope.path.destination, envelope.destination_port, egress.interface};
  SendOptions options;
  options.add(envelope.path, egress, socket);
  if (segment_size != 0) options.add(IPPROTO_UDP, UDP_SEGMENT, segment_size);
  if (options.size() == 0) {
    // The kernel has no header and no vector to fetch for this call.
    return raw_call(SYS_sendto, socket.descriptor.get(), datagrams.data(), datagrams.size(), 0,
                    destination.get(), destination.size());
  }

  iovec vector{const_cast<std::uint8_t*>(datagrams.data()), datagrams.size()};
  const msghdr message{.msg_name = destination.get(),
                       .msg_namelen = destination.size(),
                       .msg_iov = &vector,
                       .msg_iovlen = 1,
                       .msg_control = options.data(),
                       .msg_controllen = options.size()};
  return raw_call(SYS_sendmsg, socket.descriptor.get(), &message, 0);
}

}  // namespace

Result<Descriptor> open_receiving_socket(std::uint16_t port, Sharing sharing) {
  int family = AF_INET6;
  auto made = Descriptor::from(socket, family, kUdpFlags, 0);
  // The sockets of a group must be of one family, so a passing shortage must not change it.
  const bool is_shortage =
      errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
  if (!made && !is_shortage) made = Descriptor::from(socket, family = AF_INET, kUdpFlags, 0);
  if (!made) return system_error("make a UDP socket");
  set_receiving_options(made, family, sharing);
  // Busy notices leave by it.
  set_sending_options(made, family);
  if (!bind_to(made, {wildcard_of(family), port})) return system_error("bind the UDP port");
  return made;
}

Result<Descriptor> open_group_socket(const Gid& group, std::uint16_t port,
                                     std::uint32_t interface) {
  const SocketAddress address{group, port, interface};
  auto made = Descriptor::from(socket, address.family(), kUdpFlags, 0);
  if (!made) return system_error("make a UDP socket");
  set_receiving_options(made, address.family(), Sharing::kGroup);
  if (bind(made.get(), address.get(), address.size()) != 0)
    return system_error("bind the UDP port");

  group_req request{.gr_interface = interface};
  std::memcpy(&request.gr_group, address.get(), address.size());
  if (setsockopt(made.get(), group.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
                 &request, sizeof request) != 0) {
    return system_error("join the group on the network interface");
  }
  return made;
}

Result<SendingSocket> open_sending_socket(int family) { return open_sender(family, std::nullopt); }

Result<SendingSocket> open_sending_socket(const wire::Path& usual, std::uint32_t interface) {
  const bool is_ipv4 = usual.destination.is_ipv4();
  // A link-local address would tie the socket to its interface.
  const bool may_bind = usual.source.is_ipv4() == is_ipv4 && !usual.source.is_link_local();
  auto made = open_sender(is_ipv4 ? AF_INET : AF_INET6,
                          may_bind ? std::optional{usual.source} : std::nullopt);
  SOFTHCA_TRY(made);
  if (interface != 0 && !tie_to_interface(made->descriptor, is_ipv4, interface)) {
    return system_error("tie a UDP socket to the device's interface");
  }
  const auto set = [&](int name, int value) {
    return set_option(made->descriptor, level_of(usual), name, value);
  };
  const bool has_hop_limit = set(is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, hop_limit_of(usual));
  const bool has_traffic_class = set(is_ipv4 ? IP_TOS : IPV6_TCLASS, usual.traffic_class);
  if (has_hop_limit) made->hop_limit = hop_limit_of(usual);
  if (has_traffic_class) made->traffic_class = usual.traffic_class;
  return made;
}

bool may_be_about_earlier_packet(long result) {
  return result < 0 && result != -EAGAIN && result != -ENOBUFS && result != -EPERM &&
         result != -EINVAL && result != -EIO;
}

long send_along(const SendingSocket& socket, const wire::Envelope& envelope, std::uint32_t scope,
                Bytes datagrams, std::uint16_t segment_size) {
  return send_datagrams(socket, envelope, {scope, false}, datagrams, segment_size);
}

long send_through(const SendingSocket& socket, const wire::Envelope& envelope,
                  std::uint32_t interface, Bytes datagram) {
  return send_datagrams(socket, envelope, {interface, true}, datagram, 0);
}

std::uint32_t receive_buffer_size(const Descriptor& socket) {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  getsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &bytes, &size);
  return bytes;
}

ReceiveQueueState state_of_receive_queue(const Descriptor& socket) {
  std::array<std::uint32_t, SK_MEMINFO_VARS> values{};
  socklen_t size = sizeof values;
  raw_call(SYS_getsockopt, socket.get(), SOL_SOCKET, SO_MEMINFO, values.data(), &size);
  return {values[SK_MEMINFO_RMEM_ALLOC], values[SK_MEMINFO_DROPS]};
}

}  // namespace softhca::runtime
