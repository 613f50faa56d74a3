#include "runtime/taps/tap.hpp"

#include "core/errors/causes.hpp"
#include "core/wire/icrc.hpp"
#include "os/clock.hpp"
#include "runtime/taps/detour.hpp"
#include "runtime/taps/faults.hpp"

namespace softhca::runtime {
namespace {

/// Makes a ring count as lossy, so that its queue pairs repair losses as they do on a network.
constexpr std::uint32_t kFaultyRingWindow = 512 * 1024;
constexpr std::size_t kMostHeldPackets = 8192;
/// A limited rate holds the sender back, as a slow port does. A long queue would look like loss.
constexpr Duration kLongestRateQueue = 4ms;
constexpr Duration kRestWhenFull = 200us;

bool is_harmless(const adapter::PacketFate& fate) {
  return !fate.is_reordered && !fate.is_duplicated && !fate.is_corrupted && !fate.is_marked &&
         fate.delay + fate.queueing == Duration::zero();
}

}  // namespace

class Tap::TappedLink final : public transport::Link,
                              public std::enable_shared_from_this<TappedLink> {
 public:
  TappedLink(Tap& tap, std::shared_ptr<Link> inner, std::uint32_t window_bytes)
      : Link{{.window_bytes = window_bytes}}, tap_{tap}, inner_{std::move(inner)} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    if (detour_.size() != 0) {
      const Instant time = now();
      if (!release(time) || detour_.size() >= kMostHeldPackets || time < throttled_until_) {
        return nullptr;
      }
    }
    // Most packets meet no fault, so where none is ahead of them they are made in their place.
    is_in_place_ = detour_.size() == 0;
    std::uint8_t* payload =
        is_in_place_ ? inner_->begin(path, header, payload_size, mtu) : tap_.payload_.data();
    if (payload == nullptr) return nullptr;
    path_ = path;
    packet_ = {header, {payload, payload_size}};
    mtu_ = mtu;
    return payload;
  }

  void commit() override {
    using enum Capture::Remark;
    if (tap_.faults_.is_port_down()) return tap_.capture_.record_sent(path_, packet_, kPortDown);

    const Instant time = now();
    const adapter::PacketFate fate = tap_.faults_.judge_packet(
        adapter::Traffic::of_packet(path_.destination, packet_.header, packet_.payload),
        wire::packet_size(packet_.header.opcode, packet_.payload.size()) + wire::kIcrcSize, time);
    if (fate.is_dropped) return tap_.capture_.record_sent(path_, packet_, kDropped);
    if (is_in_place_ && is_harmless(fate)) {
      tap_.capture_.record_sent(path_, packet_, kNone);
      return inner_->commit();
    }

    if (fate.is_marked) path_.set_ecn(wire::Ecn::kMarked);
    throttled_until_ = time + fate.queueing - kLongestRateQueue;
    detour_.add({path_, packet_.header, mtu_, {packet_.payload.begin(), packet_.payload.end()}},
                fate, time);
    release(time);
    if (deadline() != kNever) tap_.hold(shared_from_this(), deadline(), time);
  }

  transport::PeerState peer_state() override { return inner_->peer_state(); }

  /// Passes on what is due. Returns false if the link beneath is full.
  bool release(Instant time) {
    while (const auto* parcel = detour_.due(time)) {
      const Held& held = parcel->packet;
      std::uint8_t* place = inner_->begin(held.path, held.header, held.payload.size(), held.mtu);
      if (place == nullptr) return false;
      std::ranges::copy(held.payload, place);
      tap_.capture_.record_sent(held.path, {held.header, held.payload}, parcel->remark);
      parcel->remark == Capture::Remark::kCorrupted ? inner_->commit_damaged() : inner_->commit();
      detour_.pop();
    }
    return true;
  }
  Instant deadline() const { return detour_.deadline(); }

 private:
  struct Held {
    wire::Path path;
    wire::Header header;
    std::uint32_t mtu = 0;
    std::vector<std::uint8_t> payload;
  };

  Tap& tap_;
  std::shared_ptr<Link> inner_;
  // The packet that has been begun.
  wire::Path path_;
  wire::Packet packet_;
  std::uint32_t mtu_ = 0;
  bool is_in_place_ = false;

  Detour<Held> detour_;
  Instant throttled_until_{};
};

Tap::Tap(const Surroundings& surroundings, transport::TimerQueue& timers)
    : faults_{surroundings.faults},
      capture_{surroundings.capture},
      timer_{timers, [this] { release(now()); }} {}

bool Tap::update() {
  if (loses_packets_ || !faults_.disturbs_packets()) return false;
  loses_packets_ = true;
  links_.clear();
  return true;
}

std::shared_ptr<transport::Link> Tap::wrap(std::shared_ptr<transport::Link> link) {
  if (!loses_packets_ && !capture_.is_on()) return link;
  if (auto known = links_[link.get()].lock()) return known;

  std::erase_if(links_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<TappedLink>& entry = links_[link.get()];
  const std::uint32_t window =
      link->is_lossy() || !loses_packets_ ? link->limits().window_bytes : kFaultyRingWindow;
  auto tapped = std::make_shared<TappedLink>(*this, std::move(link), window);
  entry = tapped;
  return tapped;
}

void Tap::hold(std::shared_ptr<TappedLink> link, Instant due, Instant time) {
  holding_.insert(std::move(link));
  if (due <= time) due = time + kRestWhenFull;
  if (due >= timer_due_) return;
  timer_due_ = due;
  timer_.start(due - time);
}

void Tap::release(Instant time) {
  timer_due_ = kNever;
  for (const auto& link : std::exchange(holding_, {})) {
    link->release(time);
    if (link->deadline() != kNever) hold(link, link->deadline(), now());
  }
}

bool Tap::admit(const transport::Arrival& packet) {
  if (faults_.is_port_down()) return false;
  capture_.record_received(packet);
  return true;
}

std::optional<Tap::Sabotage> Tap::judge(const Gid& peer, Qpn qp, wire::Opcode only) {
  using enum adapter::FaultAction;
  const auto rule = faults_.judge_request(adapter::Traffic::of_request(peer, qp, only));
  if (!rule || rule->action == kPortDown) return std::nullopt;
  if (rule->action == kComplete) {
    return Sabotage{.cause = cause::InjectedCompletion{}, .status = rule->completion_status};
  }
  if (rule->action == kQpError) {
    return Sabotage{.cause = cause::InjectedQpError{}, .event = IBV_EVENT_QP_FATAL};
  }
  return Sabotage{.cause = cause::DeviceFailed{rule->action == kDeviceRemoval ? 1U : 0U}};
}

}  // namespace softhca::runtime
