#include "runtime/links/ring/waiter_socket.hpp"

#include <sys/socket.h>

#include <array>

#include "os/fork.hpp"
#include "os/local_socket.hpp"
#include "os/random.hpp"
#include "os/socket_names.hpp"

namespace softhca::runtime {
namespace {

std::string name_of_socket(transport::Doorbell doorbell) {
  return waiter_socket_name(static_cast<std::uint64_t>(doorbell) >> 32);
}
std::uint32_t password_of(transport::Doorbell doorbell) {
  return static_cast<std::uint32_t>(doorbell);
}

}  // namespace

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
    next.doorbell_ = transport::Doorbell{random_number() << 2 | 2};
    next.socket_ =
        receive_datagrams_at(name_of_socket(next.doorbell_), password_of(next.doorbell_));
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
         send_password(*sender, name_of_socket(doorbell), password_of(doorbell));
}

void WaiterSocket::acknowledge() const {
  std::array<mmsghdr, 4> discarded{};
  raw_call(SYS_recvmmsg, socket_.get(), discarded.data(), discarded.size(), MSG_DONTWAIT, nullptr);
}

}  // namespace softhca::runtime
