#include "core/faults/tap.hpp"

#include <algorithm>

#include "core/errors/causes.hpp"
#include "core/faults/delay_queue.hpp"
#include "core/wire/icrc.hpp"

namespace softhca::adapter {

class Tap::TappedLink final : public transport::Link,
                              public std::enable_shared_from_this<TappedLink> {
 public:
  TappedLink(Tap& tap, std::shared_ptr<Link> inner, std::uint32_t window_bytes)
      : Link{{.window_bytes = window_bytes}}, tap_{tap}, inner_{std::move(inner)} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    if (!delayed_.empty()) {
      const Instant now = tap_.clock_.now();
      release(now);
      if (delayed_.due(now) != nullptr || delayed_.is_full(now)) return nullptr;
    }
    // Most packets meet no fault, so where none is ahead of them they are made in their place.
    is_in_place_ = delayed_.empty();
    std::uint8_t* payload =
        is_in_place_ ? inner_->begin(path, header, payload_size, mtu) : tap_.payload_.data();
    if (payload == nullptr) return nullptr;
    path_ = path;
    packet_ = {header, {payload, payload_size}};
    mtu_ = mtu;
    return payload;
  }

  void commit() override {
    const Instant now = tap_.clock_.now();
    const PacketFate fate = tap_.faults_.judge_packet(
        tap_.traffic_of(path_, packet_),
        wire::packet_size(packet_.header.opcode, packet_.payload.size()) + wire::kIcrcSize, now);
    tap_.recorder_.record_fate(packet_.header, fate);
    if (is_in_place_ && fate == PacketFate{}) {
      tap_.recorder_.record_sent(path_, packet_, PacketRemark::kNone);
      return inner_->commit();
    }
    delayed_.add({path_, packet_.header, mtu_, {packet_.payload.begin(), packet_.payload.end()}},
                 fate, now);
    release(now);
    tap_.release_later(shared_from_this(), now);
  }

  transport::PeerState peer_state() override { return inner_->peer_state(); }
  transport::LinkLoad load() override { return inner_->load(); }
  transport::RingLink* ring() override { return inner_->ring(); }

  /// Passes on what is due, until the link beneath is full.
  void release(Instant time) {
    while (const auto* entry = delayed_.due(time)) {
      const auto& [path, header, mtu, payload] = entry->packet;
      if (!is_lost(entry->remark)) {
        std::uint8_t* place = inner_->begin(path, header, payload.size(), mtu);
        if (place == nullptr) return;
        std::copy(payload.begin(), payload.end(), place);
      }
      tap_.recorder_.record_sent(path, {header, payload}, entry->remark);
      if (entry->remark == PacketRemark::kCorrupted) {
        inner_->commit_damaged();
      } else if (!is_lost(entry->remark)) {
        inner_->commit();
      }
      delayed_.pop();
    }
  }
  Instant deadline() const { return delayed_.deadline(); }

  /// Whether the link is in the tap's `delaying_`.
  bool is_listed = false;

 private:
  struct OwnedPacket {
    wire::Path path;
    wire::Header header;
    std::uint32_t mtu = 0;
    std::vector<std::uint8_t> payload;

    void mark() { path.set_ecn(wire::Ecn::kMarked); }
    void flip(std::uint64_t bit) { payload[bit / 8 % payload.size()] ^= 1U << bit % 8; }
  };

  Tap& tap_;
  std::shared_ptr<Link> inner_;
  // The packet that has been begun.
  wire::Path path_;
  wire::Packet packet_;
  std::uint32_t mtu_ = 0;
  bool is_in_place_ = false;

  DelayQueue<OwnedPacket> delayed_;
};

Tap::Tap(FaultInjector& faults, PacketRecorder& recorder, const Clock& clock,
         transport::Shard& shard)
    : faults_{faults},
      recorder_{recorder},
      clock_{clock},
      shard_{shard},
      timer_{shard.timers(), [this] { release(clock_.now()); }} {}

bool Tap::update() {
  if (loses_packets_ || !faults_.disturbs_packets()) return false;
  loses_packets_ = true;
  links_.clear();
  return true;
}

std::shared_ptr<transport::Link> Tap::wrap(std::shared_ptr<transport::Link> link) {
  // A window makes a ring count as lossy, so that its queue pairs repair losses as on a network.
  constexpr std::uint32_t kFaultyRingWindow = 512 * 1024;
  if (!loses_packets_ && !recorder_.is_on()) return link;
  if (auto known = links_[link.get()].lock()) return known;

  std::erase_if(links_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<TappedLink>& entry = links_[link.get()];
  const std::uint32_t window =
      link->is_lossy() || !loses_packets_ ? link->limits().window_bytes : kFaultyRingWindow;
  auto tapped = std::make_shared<TappedLink>(*this, std::move(link), window);
  entry = tapped;
  return tapped;
}

void Tap::release_later(std::shared_ptr<TappedLink> link, Instant now) {
  constexpr Duration kRestWhenFull = 200us;
  if (link->deadline() == kNever) return;
  const Instant due = link->deadline() > now ? link->deadline() : now + kRestWhenFull;
  if (!link->is_listed) {
    link->is_listed = true;
    delaying_.push_back(std::move(link));
  }
  if (due >= timer_due_) return;
  timer_due_ = due;
  timer_.start(due - now);
}

void Tap::release(Instant time) {
  timer_due_ = kNever;
  for (auto& link : std::exchange(delaying_, {})) {
    link->is_listed = false;
    link->release(time);
    release_later(std::move(link), clock_.now());
  }
}

Traffic Tap::traffic_of(const wire::Path& path, const wire::Packet& packet) {
  const wire::Header& header = packet.header;
  Traffic traffic = Traffic::of_packet(path.destination, header, packet.payload, path.port);
  if (!faults_.has_rules() || header.opcode.kind() >= wire::Kind::kCnp) return traffic;
  const transport::QpContext* qp = shard_.context_of(header.source_qp);
  if (qp == nullptr || !qp->is_reliable()) return traffic;
  const bool is_response = !header.opcode.is_request();
  const Psn first{is_response ? qp->attributes.rq_psn : qp->attributes.sq_psn};
  traffic.place = Traffic::Place{qp->path_id, (header.psn + 1).since(first), is_response};
  return traffic;
}

bool Tap::admit(const transport::Arrival& packet) {
  if (const PortSet down = faults_.ports_down(); !down.empty()) {
    // The shard asks about each member of a group.
    const std::optional<PortNumber> port = shard_.port_of(packet.header.dest_qp);
    if (port ? down.contains(*port) : (down | packet.ports) == down) return false;
  }
  if (faults_.has_partitions()) {
    const PortNumber port = shard_.port_of(packet.header.dest_qp).value_or(packet.ports.first());
    if (faults_.is_partitioned_from(packet.path->source, port)) return false;
  }
  recorder_.record_received(packet);
  return true;
}

std::optional<Tap::InjectedFailure> Tap::judge(const Gid& peer, Qpn qp, wire::Opcode only) {
  using enum FaultAction;
  const auto rule =
      faults_.judge_request(Traffic::of_request(peer, qp, only, shard_.port_of(qp).value_or(1)));
  if (!rule) return std::nullopt;
  if (rule->action == kComplete) {
    return InjectedFailure{.cause = cause::InjectedCompletion{}, .status = rule->completion_status};
  }
  if (rule->action == kQpError) {
    return InjectedFailure{.cause = cause::InjectedQpError{}, .event = IBV_EVENT_QP_FATAL};
  }
  if (rule->action == kCqError) {
    return InjectedFailure{.cause = cause::InjectedCqError{}, .event = IBV_EVENT_CQ_ERR};
  }
  return InjectedFailure{.cause = cause::DeviceFailed{rule->action == kDeviceRemoval ? 1U : 0U}};
}

std::optional<transport::Rejection> Tap::judge_receive(const Gid& peer, Qpn qp,
                                                       wire::Opcode opcode) {
  using transport::Rejection;
  const auto rule =
      faults_.judge_receive(Traffic::of_request(peer, qp, opcode, shard_.port_of(qp).value_or(1)));
  if (!rule) return std::nullopt;
  if (rule->action == FaultAction::kRnr) {
    return Rejection{Rejection::Fault::kNoReceive, cause::ReceiverNotReady{}};
  }
  const bool is_too_small = rule->completion_status == IBV_WC_LOC_LEN_ERR;
  return Rejection{
      is_too_small ? Rejection::Fault::kReceiveTooSmall : Rejection::Fault::kBadReceive,
      cause::InjectedReceiveError{}};
}

}  // namespace softhca::adapter
