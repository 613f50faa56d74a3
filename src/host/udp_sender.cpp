#include "host/udp_sender.hpp"

#include <netinet/udp.h>

#include <fmt/format.h>

#include "host/raw_call.hpp"
#include "host/socket_address.hpp"

namespace softhca::host {
namespace {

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

  void add(const wire::Path& path, std::uint32_t scope) {
    const int hop_limit = std::max<int>(path.hop_limit, 1);
    if (path.destination.is_ipv4()) {
      add(IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = {htobe32(path.source.ipv4())}});
      add(IPPROTO_IP, IP_TTL, hop_limit);
      if (path.traffic_class != 0) add(IPPROTO_IP, IP_TOS, int{path.traffic_class});
    } else {
      add(IPPROTO_IPV6, IPV6_PKTINFO,
          in6_pktinfo{load_unaligned<in6_addr>(&path.source),
                      path.source.is_link_local() ? scope : 0});
      add(IPPROTO_IPV6, IPV6_HOPLIMIT, hop_limit);
      if (path.traffic_class != 0) add(IPPROTO_IPV6, IPV6_TCLASS, int{path.traffic_class});
    }
  }

  void* data() { return bytes_.data(); }
  std::size_t size() const { return size_; }

 private:
  alignas(cmsghdr) std::array<std::uint8_t, 128> bytes_{};
  std::size_t size_ = 0;
};

}  // namespace

Result<> UdpSender::prepare_for(const Gid& destination) {
  SendingSocket& socket = socket_for(destination);
  if (socket.descriptor) return {};
  return open_sending_socket(destination.is_ipv4() ? AF_INET : AF_INET6)
      .map([&](SendingSocket opened) {
        if (!opened.cuts_batches) most_packets_ = 1;
        socket = std::move(opened);
      });
}

std::uint8_t* UdpSender::begin(const wire::Path& path, const wire::Header& header,
                               std::uint32_t payload_size) {
  const std::uint32_t size = wire::packet_size(header.opcode, payload_size) + wire::kIcrcSize;
  const adapter::Block block = adapter::block_of(header.dest_qp);
  const bool fits = size <= segment_size_ && used_ == count_ * segment_size_ &&
                    used_ + size <= kMostBytes && count_ < most_packets_ && block == block_ &&
                    path == envelope_.path;
  if (!fits && !flush()) return nullptr;
  if (count_ == 0) {
    envelope_ = {path, socket_for(path.destination).port, port_};
    block_ = block;
    segment_size_ = size;
  }
  pending_size_ = size;
  // The padding is under the payload's end, which the caller overwrites.
  store_be32(&batch_[used_ + size - wire::kIcrcSize - 4], 0);
  return wire::write_headers(header, payload_size, &batch_[used_]);
}

void UdpSender::commit() {
  // The kernel numbers the packets of a batch from 0.
  wire::write_icrc(envelope_, count_++, {&batch_[used_], pending_size_});
  used_ += pending_size_;
}

bool UdpSender::send_batch() {
  long result = send({batch_.data(), used_}, count_ > 1 ? segment_size_ : 0);
  if (result == -EAGAIN) return false;
  if (count_ > 1 && (result == -EIO || result == -EINVAL || result == -EMSGSIZE)) {
    result = send_singly();
    if (result >= 0) most_packets_ = 1;
  }
  // A full queue or a firewall is loss like any other. The rest is the user's to mend.
  if (result < 0 && result != -ENOBUFS && result != -EPERM && result != -EAGAIN) [[unlikely]] {
    log_.notice(fmt::format(
        "cannot send from {} to {}: {}{}", envelope_.path.source.to_string(),
        envelope_.path.destination.to_string(), strerrordesc_np(static_cast<int>(-result)),
        result == -EMSGSIZE ? "; the QP's path MTU does not fit the network, so lower --mtu" : ""));
  }
  count_ = used_ = 0;
  return true;
}

long UdpSender::send_singly() {
  for (std::uint32_t at = 0; at < used_; at += segment_size_) {
    const MutableBytes datagram{&batch_[at], std::min(segment_size_, used_ - at)};
    wire::write_icrc(envelope_, 0, datagram);
    if (const long result = send(datagram, 0); result < 0) return result;
  }
  return 0;
}

long UdpSender::send(Bytes datagrams, std::uint16_t segment_size) {
  const wire::Path& path = envelope_.path;
  SocketAddress destination{path.destination, port_, scope_};
  SendOptions options;
  options.add(path, scope_);
  if (segment_size != 0) options.add(IPPROTO_UDP, UDP_SEGMENT, segment_size);
  iovec vector{const_cast<std::uint8_t*>(datagrams.data()), datagrams.size()};
  const msghdr message{.msg_name = destination.get(),
                       .msg_namelen = destination.size(),
                       .msg_iov = &vector,
                       .msg_iovlen = 1,
                       .msg_control = options.data(),
                       .msg_controllen = options.size()};
  return raw_call(SYS_sendmsg, socket_for(path.destination).descriptor.get(), &message, 0);
}

}  // namespace softhca::host
