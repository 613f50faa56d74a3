#include "runtime/links/udp/backlog_watch.hpp"

#include <fcntl.h>

#include "os/clock.hpp"
#include "os/threads.hpp"

namespace softhca::runtime {

Result<> BacklogWatch::start(const Descriptor& socket, std::uint16_t port, std::uint32_t slot) {
  socket_ = {Descriptor::from([&] { return fcntl(socket.get(), F_DUPFD_CLOEXEC, 0); }), port};
  if (!socket_.descriptor) return system_error("watch the UDP socket");
  SOFTHCA_TRY(loop_.open());
  loop_.watch_once(socket_.descriptor, [] {});
  slot_ = slot;
  schedule_ = NoticeSchedule{gauge_.sample(socket).drops};
  const int error = start_own_thread("softhca-watch", [this] { run(); });
  if (error == 0) return {};
  loop_.forget(socket_.descriptor);
  return refuse(error, refusal::SystemError{"start a thread to watch the UDP socket"});
}

void BacklogWatch::run() {
  constexpr Duration kBetweenLooks = 4ms;
  for (;;) {
    const bool needs_another = look();
    if (!needs_another) sleep_until_traffic();
    for (const Instant next = now() + kBetweenLooks; now() < next;) loop_.wait(next);
  }
}

/// The socket wakes us for a packet that nobody reads, and a reader for one that it took first.
void BacklogWatch::sleep_until_traffic() {
  is_asleep_ = true;
  loop_.rearm(socket_.descriptor);
  if (!has_traffic_) loop_.wait(kNever);
  is_asleep_ = false;
}

bool BacklogWatch::look() {
  const bool had_traffic = has_traffic_.exchange(false);
  const Instant time = now();
  const BacklogSample sample = gauge_.sample(socket_.descriptor);
  meter_.update(sample, time);
  sees_lag_ = meter_.lag() != Duration{};

  tell_all(meter_.lag(), sample.drops, time);
  for (const UdpPeers::Peer& peer : peers_.take_overflowed()) {
    send({.confirms_overflow = true}, peer);
  }
  return had_traffic || sample.queued_bytes != 0 || schedule_.has_news(meter_.lag(), sample.drops);
}

void BacklogWatch::tell_all(Duration lag, std::uint32_t drops, Instant time) {
  // This comes first, so that there is a recent one when it is needed.
  const std::vector<UdpPeers::Peer>& all = peers_.snapshot();
  if (!schedule_.has_news(lag, drops)) return;
  const std::optional<BusyNotice> notice =
      schedule_.take_due(lag, drops, std::ranges::count_if(all, &UdpPeers::Peer::is_in_use), time);
  if (!notice) return;

  const UdpPeers::Peer* told = nullptr;
  for (const UdpPeers::Peer& peer : all) {
    if (!peer.is_in_use()) continue;
    if (notice->has_overflowed) peer.load->await_confirmation(drops);
    const bool is_told = told != nullptr && told->block == peer.block &&
                         told->destination == peer.destination && told->source == peer.source;
    if (!is_told) send(*notice, peer);
    told = &peer;
  }
}

/// A notice that cannot be sent is lost, as it might be on the way.
void BacklogWatch::send(BusyNotice notice, const UdpPeers::Peer& peer) const {
  notice.slot = slot_;
  const wire::Envelope envelope{{peer.source, peer.destination}, socket_.port, socket_.port};
  const auto datagram = notice.write(envelope, adapter::first_qpn(peer.block, 0));
  if (peer.is_bound) {
    send_through(socket_, envelope, peer.scope, datagram);
  } else {
    send_along(socket_, envelope, peer.scope, datagram);
  }
}

}  // namespace softhca::runtime
