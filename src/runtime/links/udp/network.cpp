#include "runtime/links/udp/network.hpp"

#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/no_cancel.hpp"
#include "runtime/links/udp/port_holder.hpp"
#include "runtime/observe/log.hpp"
#include "runtime/ports/port.hpp"

namespace softhca::runtime {

Network::Network(const Surroundings& surroundings, EventLoop& loop, Lanes& lanes)
    : surroundings_{surroundings},
      loop_{loop},
      lanes_{lanes},
      port_{surroundings.directory, loop, surroundings.settings.port} {
  surroundings.directory.on_message(Topic::kStray,
                                    [this](const auto& message) { receive_stray(message.body); });
  surroundings.directory.on_hang_up([this](const Peer& peer) {
    const std::scoped_lock lock{passing_on_};
    std::erase_if(stray_connections_,
                  [&](const auto& entry) { return entry.second.get() == &peer; });
  });
  if (surroundings.settings.link == LinkMode::kLocal) return;
  surroundings.directory.on_message(Topic::kOpenNetwork, [this](const auto&) { (void)open(); });
}

Result<> Network::open() {
  constexpr Duration kRestAfterFailure = 1s;
  if (is_open()) return {};
  const NoCancel guard;
  const std::scoped_lock lock{opening_};
  if (is_open() || now() < next_attempt_) return last_attempt_;
  last_attempt_ = join_port();
  // A shortage is quick to find, and the program may mend it at once.
  const bool is_shortage = !last_attempt_ && last_attempt_.error().error == EMFILE;
  if (!is_shortage) next_attempt_ = now() + kRestAfterFailure;
  return last_attempt_;
}

std::string Network::explain(const Refusal& refusal) const {
  const std::uint16_t port = surroundings_.settings.port;
  if (refusal.error != EADDRINUSE) return fmt::format("UDP port {}: {}", port, describe(refusal));
  return fmt::format("UDP port {} is held by {}, so choose another with --port", port,
                     describe_port_holder(port));
}

Result<> Network::join_port() {
  SOFTHCA_TRY(port_.join());
  if (on_open_) SOFTHCA_TRY(on_open_(port_));
  if (port_.is_steered()) {
    SOFTHCA_TRY(take_own_socket());
  } else {
    // About what a connection between processes holds, through which packets may have to pass.
    window_bytes_ = 64 * 1024;
    surroundings_.log.trace("the kernel cannot steer UDP, so one process reads the port for all");
  }
  is_open_.store(true, std::memory_order_release);
  return {};
}

Result<> Network::take_own_socket() {
  auto socket = port_.socket_for(surroundings_.directory.first_block() % Directory::kSlotCount);
  SOFTHCA_TRY(socket);
  socket_ = std::move(*socket);
  // A packet that travels alone takes up to twice its size of the buffer.
  // More than the cap would only queue up, and fall out of the cache.
  constexpr std::uint32_t kLargestWindow = 1 << 20;
  window_bytes_ = std::min(receive_buffer_size(socket_) / 2, kLargestWindow);
  reader_ = std::make_unique<UdpReader>(surroundings_.settings.port);
  loop_.watch_once(socket_, [this] { has_doorbell_ = false; });
  return {};
}

void Network::request_doorbell() {
  if (is_open() && !has_doorbell_.load(std::memory_order_relaxed) &&
      !has_doorbell_.exchange(true)) {
    loop_.rearm(socket_);
  }
}

bool Network::receive() {
  if (!is_open() || !reader_ || !reading_.try_lock()) return false;
  const std::scoped_lock lock{std::adopt_lock, reading_};
  return read_batch();
}

bool Network::catch_up() {
  if (!is_open()) return false;
  if (!reader_) {
    // Nothing tells whether the port's one reader, or our own thread, still holds a packet for us.
    const NoCancel guard;
    std::this_thread::sleep_for(500us);
    return true;
  }
  const std::scoped_lock lock{reading_};
  return read_batch();
}

void Network::clear_backlog() {
  if (!is_open() || !reader_ || !std::exchange(has_backlog_, false)) return;
  // More than a socket holds, so that only a flood ends it early.
  constexpr int kMostBatches = 10'000;
  for (int batch = 0; batch < kMostBatches && catch_up(); ++batch) {
  }
}

bool Network::read_batch() {
  const std::span<const Datagrams> reads = reader_->read(socket_);
  if (reads.empty()) return false;
  deliver(reads);
  return true;
}

void Network::deliver(std::span<const Datagrams> reads) {
  // The lane stays locked from one packet to the next, so that one acknowledgement serves many.
  Lane* lane = nullptr;
  const auto change_to = [&](Lane* next) {
    if (next == lane) return;
    if (lane != nullptr) {
      lane->finish_network_batch();
      lane->unlock();
    }
    lane = next;
    if (lane != nullptr) lane->lock();
  };

  for (const Datagrams& datagrams : reads) {
    transport::Arrival arrival;
    arrival.path = &datagrams.envelope.path;
    const Ingress& ingress = datagrams.ingress;
    const bool is_admitted = surroundings_.port.admits(ingress, arrival.path->source);
    datagrams.for_each_packet([&](Bytes packet, bool is_intact) {
      if (!is_intact || !wire::parse(packet, arrival)) [[unlikely]] {
        count_discard(is_intact);
      } else if (const Qpn qp = arrival.header.dest_qp;
                 !surroundings_.directory.owns(adapter::block_of(qp))) [[unlikely]] {
        change_to(nullptr);
        if (!pass_on(adapter::block_of(qp), {*arrival.path, ingress}, packet)) count_discard(true);
      } else if (is_admitted) [[likely]] {
        change_to(&lanes_[adapter::shard_of(qp)]);
        lane->deliver(arrival);
      } else {
        change_to(nullptr);
        count_refusal(ingress, arrival.path->source);
      }
    });
  }
  change_to(nullptr);
}

/// Over a connection of their own, since a burst of packets would leave no room for a new ring.
bool Network::pass_on(adapter::Block block, const StrayHeader& header, Bytes packet) {
  const NoCancel guard;
  const std::scoped_lock lock{passing_on_};
  auto owner = stray_connections_.find(block);
  if (owner == stray_connections_.end()) {
    std::shared_ptr<Peer> peer = surroundings_.directory.dial(block);
    if (!peer) return false;
    peer->enlarge_send_buffer();
    owner = stray_connections_.emplace(block, std::move(peer)).first;
  }
  return owner->second->send(Topic::kStray, bytes_of(header), packet);
}

void Network::count_refusal(const Ingress& ingress, const Gid& source) {
  count_discard(true);
  if (has_explained_refusal_.exchange(true)) return;
  const std::uint16_t port = surroundings_.settings.port;
  const std::string reason =
      ingress.udp_port == port
          ? fmt::format("through an interface that {} rules out", surroundings_.port.restriction())
          : fmt::format("to UDP port {}, and this process has --port {}", ingress.udp_port, port);
  surroundings_.log.notice(
      fmt::format("dropped a packet from {}, which came {}", source.to_string(), reason));
}

transport::Counters Network::discards() const {
  transport::Counters counters;
  counters[transport::Counter::kDroppedPackets] = dropped_;
  counters[transport::Counter::kBadChecksums] = damaged_;
  return counters;
}

/// Another process shares our socket, or the kernel merged our packet with one of its own.
void Network::receive_stray(Bytes message) {
  transport::Arrival arrival;
  if (message.size() < sizeof(StrayHeader)) return;
  if (!wire::parse(message.subspan(sizeof(StrayHeader)), arrival)) return;
  const auto [path, ingress] = load_unaligned<StrayHeader>(message.data());
  if (!surroundings_.port.admits(ingress, path.source)) return count_refusal(ingress, path.source);
  arrival.path = &path;

  Lane& lane = lanes_[adapter::shard_of(arrival.header.dest_qp)];
  const std::scoped_lock lock{lane};
  lane.deliver(arrival);
  lane.finish_network_batch();
}

}  // namespace softhca::runtime
