#include "os/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

namespace softhca {
namespace {

constexpr std::string_view kAskNetlink = "ask the kernel over netlink";

/// What follows a message or an attribute of `length` bytes, and its padding.
Bytes after_record(Bytes records, std::size_t length) {
  return records.subspan(std::min<std::size_t>(NLMSG_ALIGN(length), records.size()));
}

}  // namespace

std::vector<std::uint8_t> pack_netlink(Bytes fixed,
                                       const std::vector<NetlinkAttribute>& attributes) {
  std::vector<std::uint8_t> packed;
  const auto append = [&](Bytes more) {
    const std::size_t start = packed.size();
    packed.resize(NLMSG_ALIGN(start + more.size()));
    std::ranges::copy(more, packed.data() + start);
  };
  append(fixed);
  for (const auto& [type, value] : attributes) {
    append(bytes_of(rtattr{static_cast<std::uint16_t>(RTA_LENGTH(value.size())), type}));
    append(value);
  }
  return packed;
}

Bytes NetlinkAnswer::find(std::uint16_t type) const {
  for (Bytes rest = attributes; rest.size() >= sizeof(rtattr);) {
    const auto header = load_unaligned<rtattr>(rest.data());
    if (header.rta_len < sizeof header || header.rta_len > rest.size()) break;
    if (header.rta_type == type) return rest.first(header.rta_len).subspan(sizeof header);
    rest = after_record(rest, header.rta_len);
  }
  return {};
}

std::optional<std::uint32_t> NetlinkAnswer::find_number(std::uint16_t type) const {
  const Bytes value = find(type);
  if (value.size() != sizeof(std::uint32_t)) return std::nullopt;
  return load_unaligned<std::uint32_t>(value.data());
}

Result<> NetlinkSocket::send(const NetlinkRequest& request) {
  if (!socket_)
    socket_ = Descriptor::from(socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (!socket_) return system_error(kAskNetlink);

  const std::vector<std::uint8_t> body = pack_netlink(request.fixed, request.attributes);
  std::vector<std::uint8_t> message(sizeof(nlmsghdr) + body.size());
  std::ranges::copy(body, message.data() + sizeof(nlmsghdr));
  ++sequence_;
  const std::uint16_t flags = NLM_F_REQUEST | request.flags | (request.is_dump ? NLM_F_DUMP : 0);
  store_unaligned(message.data(), nlmsghdr{static_cast<std::uint32_t>(message.size()), request.type,
                                           flags, sequence_});
  if (::send(socket_.get(), message.data(), message.size(), 0) < 0)
    return system_error(kAskNetlink);
  return {};
}

Result<> NetlinkSocket::ask(const NetlinkRequest& request,
                            const std::function<void(const NetlinkAnswer&)>& take) {
  constexpr std::size_t kLongestDatagram = 32768;
  SOFTHCA_TRY(send(request));
  std::vector<std::uint8_t> buffer(kLongestDatagram);
  for (Bytes rest;;) {
    if (rest.size() < sizeof(nlmsghdr)) {
      // The kernel answers inside send(), and continues a dump inside recv().
      const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (size < 0) return system_error(kAskNetlink);
      rest = Bytes{buffer}.first(size);
      continue;
    }
    const auto header = load_unaligned<nlmsghdr>(rest.data());
    if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size()) break;
    const Bytes body = rest.first(header.nlmsg_len).subspan(sizeof header);
    rest = after_record(rest, header.nlmsg_len);

    if (header.nlmsg_seq != sequence_) continue;
    if (header.nlmsg_type == NLMSG_DONE) return {};
    if (body.size() < request.fixed.size()) break;
    if (header.nlmsg_type == NLMSG_ERROR) {
      const int error = -load_unaligned<int>(body.data());
      if (error == 0) return {};
      return system_error(kAskNetlink, error);
    }
    take({body.first(request.fixed.size()), body.subspan(request.fixed.size())});
    if (!request.is_dump) return {};
  }
  return system_error(kAskNetlink, EIO);
}

Result<> NetlinkSocket::change(NetlinkRequest request) {
  request.flags |= NLM_F_ACK;
  return ask(request, [](const NetlinkAnswer&) {});
}

}  // namespace softhca
