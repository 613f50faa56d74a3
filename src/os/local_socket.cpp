#include "os/local_socket.hpp"

#include <linux/filter.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstddef>

#include "os/files.hpp"
#include "os/raw_call.hpp"

namespace softhca {
namespace {

constexpr std::size_t kMostEnclosures = 64;
constexpr std::size_t kMostParts = 4;
constexpr int kLocalSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct alignas(cmsghdr) EnclosureBuffer {
  std::array<std::uint8_t, CMSG_SPACE(kMostEnclosures * sizeof(int))> bytes{};
};

struct LocalAddress {
  explicit LocalAddress(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(&address.sun_path[name.starts_with('/') ? 0 : 1],
                       sizeof address.sun_path - 1)) {}
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

/// Makes a socket and calls `bind` or `connect` on it.
Descriptor open_at(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  const LocalAddress address{name};
  auto made = Descriptor::from(socket, AF_UNIX, SOCK_SEQPACKET | kLocalSocketFlags, 0);
  if (!made || attach(made.get(), address.get(), address.size) != 0) return {};
  return made;
}

ucred credentials_of(const Descriptor& connection) {
  ucred credentials{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof credentials;
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

/// A server may give up root once it has started. Its sockets keep the user that made them.
uid_t first_user() {
  static const uid_t user = geteuid();
  return user;
}

/// In a user namespace, the kernel shows every user that is not mapped as 65534.
bool may_stand_for_others(uid_t user) {
  constexpr uid_t kOverflowUser = 65534;
  if (user != kOverflowUser) return false;
  static const bool maps_everyone =
      read_file("/proc/self/uid_map").value_or("4294967295").find("4294967295") !=
      std::string::npos;
  return !maps_everyone;
}

bool is_our_user(const ucred& peer) {
  if (peer.uid != geteuid() && peer.uid != first_user()) return false;
  // The right to send a signal depends on who the user really is.
  return !may_stand_for_others(peer.uid) || (peer.pid != 0 && raw_call(SYS_kill, peer.pid, 0) == 0);
}

Descriptor if_our_user(Descriptor connection) {
  if (!connection || is_our_user(credentials_of(connection))) return connection;
  errno = EACCES;
  return {};
}

long receive_once(const Descriptor& connection, MutableBytes into,
                  std::vector<Descriptor>& enclosures, int flags) {
  iovec vector{into.data(), into.size()};
  EnclosureBuffer control;
  msghdr message{.msg_iov = &vector,
                 .msg_iovlen = 1,
                 .msg_control = &control,
                 .msg_controllen = sizeof control};
  const OpeningGuard guard;
  const long size =
      raw_call(SYS_recvmsg, connection.get(), &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return size;

  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(int)) {
      enclosures.emplace_back(load_unaligned<int>(&control.bytes[at]));
    }
  }
  return (message.msg_flags & MSG_TRUNC) != 0 ? -EMSGSIZE : size;
}

}  // namespace

Descriptor hold_name(const std::string& name) { return open_at(name, bind); }

Descriptor listen_at(const std::string& name) {
  first_user();
  Descriptor listener = hold_name(name);
  if (!listener || listen(listener.get(), SOMAXCONN) != 0) return {};
  return listener;
}

Descriptor connect_to(const std::string& name) { return if_our_user(open_at(name, connect)); }

Descriptor accept_from(const Descriptor& listener) {
  return if_our_user(Descriptor::from(
      [&] { return accept4(listener.get(), nullptr, nullptr, kLocalSocketFlags); }));
}

Descriptor receive_datagrams_at(const std::string& name, std::uint32_t password) {
  std::array<sock_filter, 4> steps{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, password, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, sizeof password), BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog filter{steps.size(), steps.data()};
  const LocalAddress address{name};
  Descriptor made = make_datagram_socket();
  if (!made || setsockopt(made.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0 ||
      bind(made.get(), address.get(), address.size) != 0) {
    return {};
  }
  return made;
}

Descriptor make_datagram_socket() {
  return Descriptor::from(socket, AF_UNIX, SOCK_DGRAM | kLocalSocketFlags, 0);
}

bool send_password(const Descriptor& sender, const std::string& name, std::uint32_t password) {
  const LocalAddress address{name};
  const std::uint32_t word = htobe32(password);
  return raw_call(SYS_sendto, sender.get(), &word, sizeof word, 0, address.get(), address.size) > 0;
}

int peer_process(const Descriptor& connection) { return credentials_of(connection).pid; }

int send_message(const Descriptor& connection, std::span<const Bytes> parts,
                 std::span<const Descriptor> enclosures) {
  if (parts.size() > kMostParts || enclosures.size() > kMostEnclosures) return EINVAL;
  std::array<iovec, kMostParts> vectors{};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    vectors[i] = {const_cast<std::uint8_t*>(parts[i].data()), parts[i].size()};
  }
  msghdr message{.msg_iov = vectors.data(), .msg_iovlen = parts.size()};

  EnclosureBuffer control;
  if (!enclosures.empty()) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(enclosures.size() * sizeof(int));
    auto* header = reinterpret_cast<cmsghdr*>(&control);
    header->cmsg_len = CMSG_LEN(enclosures.size() * sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    for (std::size_t i = 0; i < enclosures.size(); ++i) {
      store_unaligned(&control.bytes[CMSG_LEN(i * sizeof(int))], enclosures[i].get());
    }
  }
  const long sent = raw_call(SYS_sendmsg, connection.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  return sent < 0 ? static_cast<int>(-sent) : 0;
}

void enlarge_send_buffer(const Descriptor& connection) {
  // The kernel grants as much of this as its limit allows.
  constexpr int kWanted = 1 << 20;
  raw_call(SYS_setsockopt, connection.get(), SOL_SOCKET, SO_SNDBUF, &kWanted, sizeof kWanted);
}

bool has_unread_messages(const Descriptor& connection) {
  int bytes = 0;
  raw_call(SYS_ioctl, connection.get(), SIOCOUTQ, &bytes);
  return bytes > 0;
}

long receive_message(const Descriptor& connection, MutableBytes into,
                     std::vector<Descriptor>& enclosures, int flags) {
  // Linux looks for a message and then for a hang-up, and the other end may send and close between
  // the two. Nothing arrives after a hang-up, so a second look is sure.
  const long size = receive_once(connection, into, enclosures, flags);
  return size != 0 ? size : receive_once(connection, into, enclosures, flags);
}

}  // namespace softhca
