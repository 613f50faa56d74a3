#include "runtime/links/ring/waiter_socket.hpp"

#include <sys/socket.h>

#include <array>

#include "os/fork.hpp"
#include "os/local_socket.hpp"
#include "os/random.hpp"
#include "os/socket_names.hpp"

namespace softhca::runtime {

const WaiterSocket* WaiterSocket::take_next() {
  struct Pool {
    std::mutex mutex;
    std::array<WaiterSocket, 8> sockets;
    std::size_t taken = 0;
  };
  static constinit PerProcess<Pool> pools;
  Pool& pool = *pools.find_or_make([] { return std::make_unique<Pool>(); });

  const std::scoped_lock lock{pool.mutex};
  WaiterSocket& next = pool.sockets[pool.taken % pool.sockets.size()];
  if (!next.socket_) {
    const auto number = static_cast<std::uint32_t>(random_number() << 2 | 2);
    next.doorbell_ = transport::Doorbell{number};
    next.socket_ = receive_datagrams_at(waiter_socket_name(number));
    if (!next.socket_) return nullptr;
  }
  ++pool.taken;
  return &next;
}

bool WaiterSocket::ring(transport::Doorbell doorbell) {
  static constinit PerProcess<Descriptor> senders;
  const Descriptor* sender = senders.find_or_make([] {
    Descriptor made = make_datagram_socket();
    return made ? std::make_unique<Descriptor>(std::move(made)) : nullptr;
  });
  return sender != nullptr &&
         send_empty_datagram(*sender, waiter_socket_name(static_cast<std::uint32_t>(doorbell)));
}

/// Anyone may send here, so nothing that arrives is read.
void WaiterSocket::acknowledge() const {
  std::array<mmsghdr, 4> discarded{};
  raw_call(SYS_recvmmsg, socket_.get(), discarded.data(), discarded.size(), MSG_DONTWAIT, nullptr);
}

}  // namespace softhca::runtime
