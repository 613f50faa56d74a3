#include "runtime/links/udp/shared_socket.hpp"

#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/no_cancel.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {
namespace {

/// How long a packet may wait for the reader before another process stands in.
constexpr Duration kPatienceWithReader = 200ms;

struct Standby {
  Duration between_looks;
  Duration spell_of_standing_in;
};

/// Connection messages are few, and their timers are long.
constexpr Standby kStandbyForMessages{kPatienceWithReader, 10ms};
/// A QP's retries would not outlast many waits of the whole patience.
constexpr Standby kStandbyForData{5ms, 2s};

const Standby& standby_for(bool carries_data) {
  return carries_data ? kStandbyForData : kStandbyForMessages;
}

}  // namespace

SharedSocket::SharedSocket(const Directory& directory, EventLoop& loop, std::uint16_t port,
                           Handler handler)
    : directory_{directory},
      loop_{loop},
      port_{port},
      handler_{std::move(handler)},
      standby_{loop.add_alarm([this] { check_on_reader(); })} {}

Result<> SharedSocket::listen(const UdpPort& port) {
  if (socket_) return {};
  return port.socket_for(UdpPort::kSharedSlot).map([&](Descriptor socket) {
    socket_ = std::move(socket);
    carries_data_ = !port.is_steered();
    loop_.watch_once(socket_, [this] { on_readable(); });
  });
}

void SharedSocket::on_readable() {
  if (!reader_name_ && now() >= stands_in_until_) {
    reader_name_ = hold_name(directory_.name_for(fmt::format("port-reader/{}", port_)));
    if (!reader_name_) {
      last_seen_ = peek();
      return standby_.set(now() + standby_for(carries_data_).between_looks);
    }
  }
  if (!reader_) reader_ = std::make_unique<UdpReader>(port_);
  is_reading_ = true;
  for (const Datagrams& datagrams : reader_->read(socket_)) handler_(datagrams);
  is_reading_ = false;
  loop_.rearm(socket_);
}

void SharedSocket::check_on_reader() {
  const Standby& standby = standby_for(carries_data_);
  const bool is_unread = last_seen_ != Head{} && peek() == last_seen_;
  neglect_ = is_unread ? neglect_ + standby.between_looks : Duration{};
  if (neglect_ >= kPatienceWithReader) {
    neglect_ = {};
    stands_in_until_ = now() + standby.spell_of_standing_in;
  }
  loop_.rearm(socket_);
}

/// The packet that has waited longest.
SharedSocket::Head SharedSocket::peek() const {
  Head head{};
  const long size = raw_call(SYS_recvfrom, socket_.get(), head.data(), head.size(),
                             MSG_PEEK | MSG_DONTWAIT, nullptr, nullptr);
  head.back() = size >= 0 ? 1 : 0;
  return head;
}

void SharedSocket::prepare_for_exit() const {
  if (!carries_data_) return;
  const NoCancel guard;
  const Instant deadline = now() + 50ms;
  while ((peek() != Head{} || is_reading_) && now() < deadline) std::this_thread::sleep_for(100us);
}

}  // namespace softhca::runtime
