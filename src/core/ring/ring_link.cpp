#include "core/ring/ring_link.hpp"

#include <utility>

namespace softhca::transport {
namespace {

/// Requests leave these slots free, so that a full ring does not hold up the other direction.
constexpr std::uint32_t kSlotsForAcknowledgements = 64;
constexpr std::uint32_t kBytesWorthPublishing = 4096;
constexpr Duration kWaitBeforeWaking = 15us;
/// An unreliable QP would otherwise wait for ever on a stopped receiver, as no real one does.
constexpr Duration kWaitBeforeDiscarding = 500ms;

}  // namespace

RingLink::RingLink(std::unique_ptr<RingPeer> peer, std::shared_ptr<Ring> ring, const Clock& clock,
                   IntrusiveList<RingLink>& unpublished)
    : Link{{.run_bytes = Ring::kRunBytes}},
      ring_{std::move(ring)},
      peer_{std::move(peer)},
      clock_{clock},
      unpublished_{unpublished} {}

[[gnu::noinline]] std::uint8_t* RingLink::begin(const wire::Path& path, const wire::Header& header,
                                                std::uint32_t payload_size, std::uint32_t mtu) {
  assert(payload_size <= Ring::kRunBytes && mtu != 0);
  const bool is_acknowledgement = header.opcode.kind() == wire::Kind::kAcknowledge;
  piggyback_slot_ = nullptr;

  const bool is_inline = RingSlot::holds_payload(header.opcode, payload_size);
  const std::uint32_t start = is_inline ? 0 : Ring::place(written_.byte, payload_size);
  // One slot more than the packet's, for a change of path.
  const Ring::Position end{written_.slot + 2, is_inline ? written_.byte : start + payload_size};
  const std::uint32_t slots = Ring::kSlots - (is_acknowledgement ? 0 : kSlotsForAcknowledgements);
  if (!has_room(end, slots)) [[unlikely]] {
    consumed_ = ring_->consumed.load(std::memory_order_acquire);
    if (!has_room(end, slots)) return begin_when_full(header.opcode);
  }
  if (path_ != path) [[unlikely]]
    stage_path(path);

  StagedSlot& staged = next_staged();
  staged.label = {payload_size, mtu};
  set_streams(payload_size == Ring::kRunBytes && copies_.streams());
  std::uint8_t* after_headers = wire::write_headers(header, 0, staged.bytes.data());
  pending_ = {written_.slot + 1, end.byte};
  if (!is_acknowledgement) awaited_ = pending_.slot;
  return is_inline ? after_headers : ring_->data_at(start);
}

[[gnu::noinline]] void RingLink::commit() {
  if (pending_.slot == written_.slot) [[unlikely]]
    return;
  assert(pending_.slot == written_.slot + 1 &&
         pending_.byte - written_.byte < 2 * Ring::kRunBytes + kCacheLine);
  // The reader should copy one run out while we copy the next in.
  const bool is_bulk = pending_.byte - written_.byte >= kBytesWorthPublishing;
  StagedSlot& staged = next_staged();
  const std::size_t used = wire::Opcode{staged.bytes[0]}.header_size() +
                           (pending_.byte == written_.byte ? staged.label.payload_size : 0);
  written_.byte = pending_.byte;
  stage(used <= RingSlot::kAckOffset);
  if (!is_bulk) return;
  publish();
  if (staged.label.payload_size == Ring::kRunBytes) copies_.on_run(clock_.now());
}

inline void RingLink::stage(bool has_room_for_ack) {
  piggyback_slot_ = has_room_for_ack ? &next_staged() : nullptr;
  ++written_.slot;
  if (written_.slot - published_ >= kMostStaged) return publish();
  unpublished_.push_back(unpublished_hook_);
}

inline bool RingLink::is_clear_for(const wire::Path& path) const {
  return written_.slot - consumed_.slot < Ring::kSlots - kSlotsForAcknowledgements && path_ == path;
}

[[gnu::hot, gnu::flatten]] bool RingLink::send(const wire::Path& path, const wire::Header& header,
                                               const Payload& payload, std::uint32_t mtu) {
  const std::uint32_t size = payload.size();
  const std::size_t used = header.opcode.header_size() + size;
  if (used > sizeof StagedSlot::bytes || !is_clear_for(path)) {
    return Link::send(path, header, payload, mtu);
  }
  StagedSlot& staged = next_staged();
  staged.label = {size, mtu};
  if (!payload.copy_to(wire::write_headers(header, 0, staged.bytes.data()))) return false;
  awaited_ = written_.slot + 1;
  stage(used <= RingSlot::kAckOffset);
  return true;
}

[[gnu::hot, gnu::flatten]] bool RingLink::acknowledge(const wire::Path& path,
                                                      const Acknowledgement& acknowledgement,
                                                      std::uint32_t mtu) {
  if (!is_clear_for(path)) return Link::acknowledge(path, acknowledgement, mtu);
  if (piggyback_slot_ != nullptr) {
    assert(piggyback_slot_ == &staged_[written_.slot - published_ - 1]);
    wire::write_headers(acknowledgement.header(), 0, &piggyback_slot_->bytes[RingSlot::kAckOffset]);
    piggyback_slot_->label.has_piggybacked_ack = 1;
    piggyback_slot_ = nullptr;
  } else {
    StagedSlot& staged = next_staged();
    staged.label = {0, mtu};
    wire::write_headers(acknowledgement.header(), 0, staged.bytes.data());
    stage(true);
  }
  return true;
}

/// A ring has no checksum, so the reader gets a slot that it cannot parse.
void RingLink::commit_damaged() {
  constexpr wire::Opcode kNoOpcode{0xff};
  if (!path_) return;
  const std::uint8_t* place = begin(*path_, {.opcode = kNoOpcode}, 0, wire::kMinMtu);
  if (place != nullptr) commit();
  piggyback_slot_ = nullptr;
}

[[gnu::noinline]] void RingLink::publish() {
  piggyback_slot_ = nullptr;
  assert(written_.slot - published_ <= kMostStaged);
  if (published_ == written_.slot) return;
  // The first stamp is stored last, so the reader finds all or nothing.
  for (std::uint32_t count = written_.slot - published_; count != 0; --count) {
    const StagedSlot& staged = staged_[count - 1];
    RingSlot& slot = ring_->slot_at(published_ + count - 1);
    slot.bytes = staged.bytes;
    slot.label.store(staged.label, std::memory_order_relaxed);
    slot.stamp.store(published_ + count, std::memory_order_release);
  }
  published_ = written_.slot;
  // With no fence here we can miss a request that is just being made. So a reader looks once
  // more, a tick after making it.
  if (ring_->wants_doorbell.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    ring_->wants_doorbell.store(0, std::memory_order_seq_cst);
    peer_->ring_doorbell();
  }
}

void RingLink::stage_path(const wire::Path& path) {
  publish();
  StagedSlot& staged = next_staged();
  staged.label = {};
  store_unaligned(staged.bytes.data(), path);
  ++written_.slot;
  path_ = path;
  unpublished_.push_back(unpublished_hook_);
}

/// Returns null if the sender should wait for room, and otherwise a place that nobody reads.
std::uint8_t* RingLink::begin_when_full(wire::Opcode opcode) {
  pending_ = written_;
  const bool is_unreliable =
      opcode.service() == wire::Service::kUc || opcode.service() == wire::Service::kUd;
  const bool discards =
      peer_->is_gone() || is_refused() ||
      (is_unreliable && full_.length(consumed_.slot, clock_.now()) > kWaitBeforeDiscarding);
  if (!discards) return nullptr;
  if (!discarded_) discarded_ = std::make_unique<decltype(discarded_)::element_type>();
  return discarded_->data();
}

bool RingLink::wake_idle_reader(Instant now) {
  const auto is_read = [&] { return static_cast<std::int32_t>(awaited_ - consumed_.slot) <= 0; };
  if (is_read()) return false;
  consumed_ = ring_->consumed.load(std::memory_order_acquire);
  if (is_read() || woken_at_ == consumed_.slot ||
      unread_.length(consumed_.slot, now) < kWaitBeforeWaking) {
    return false;
  }
  woken_at_ = consumed_.slot;
  peer_->ring_doorbell();
  return true;
}

bool RingLink::look_for_refusal() {
  constexpr Duration kTimeToAccept = 1s;
  is_accepted_ = ring_->is_accepted.load(std::memory_order_relaxed) != 0;
  if (is_accepted_) return false;
  if (handed_over_ == kNever && !peer_->has_unread_messages()) handed_over_ = clock_.now();
  return handed_over_ != kNever && clock_.now() - handed_over_ > kTimeToAccept &&
         !peer_->is_stopped();
}

PeerState RingLink::peer_state() {
  // This comes first, since asking for the peer's state leaves it a message.
  const bool has_reader = !is_refused();
  const PeerState state = peer_->state();
  const bool has_unread = ring_->consumed.load(std::memory_order_acquire).slot != written_.slot;
  return state == PeerState::kUnknown && has_reader && has_unread ? PeerState::kBehind : state;
}

}  // namespace softhca::transport
