#include "runtime/links/ring/ring_link.hpp"

#include "os/clock.hpp"
#include "runtime/routing/void_link.hpp"

namespace softhca::runtime {
namespace {

/// Requests leave these slots free, so that a full ring does not hold up the other direction.
constexpr std::uint32_t kSlotsForAcknowledgements = 64;
constexpr std::uint32_t kBytesWorthPublishing = 4096;
constexpr Duration kPatienceBeforeNudge = 15us;
/// An unreliable QP would otherwise wait for ever on a stopped receiver, as no real one does.
constexpr Duration kPatienceBeforeDiscard = 500ms;

}  // namespace

Result<std::shared_ptr<RingLink>> RingLink::open(LocalPeer peer, adapter::ShardIndex shard,
                                                 IntrusiveList<RingLink>& unpublished) {
  const auto file = make_ring_file();
  SOFTHCA_TRY(file);
  auto ring = map_ring(*file);
  SOFTHCA_TRY(ring);
  if (const int error = peer->try_send(Topic::kRing, bytes_of(shard), {}, {&*file, 1})) {
    return refuse(error, refusal::SystemError{"hand a ring to the peer"});
  }
  return std::make_shared<RingLink>(std::move(peer), std::move(*ring), unpublished);
}

RingLink::RingLink(LocalPeer peer, MappedRing ring, IntrusiveList<RingLink>& unpublished)
    : Link{{.run_bytes = Ring::kRunBytes}},
      ring_{std::move(ring)},
      peer_{std::move(peer)},
      unpublished_{unpublished} {}

[[gnu::noinline]] std::uint8_t* RingLink::begin(const wire::Path& path, const wire::Header& header,
                                                std::uint32_t payload_size, std::uint32_t mtu) {
  const bool is_acknowledgement = header.opcode.kind() == wire::Kind::kAcknowledge;
  carrier_ = nullptr;

  const bool is_inline = RingSlot::holds_payload(header.opcode, payload_size);
  const std::uint32_t start = is_inline ? 0 : Ring::place(written_.byte, payload_size);
  // One slot more than the packet's, for a change of path.
  const Ring::Position end{written_.slot + 2, is_inline ? written_.byte : start + payload_size};
  const std::uint32_t slots = Ring::kSlots - (is_acknowledgement ? 0 : kSlotsForAcknowledgements);
  if (!has_room(end, slots)) [[unlikely]] {
    consumed_ = ring_->consumed.load(std::memory_order_acquire);
    if (!has_room(end, slots)) {
      pending_ = written_;
      return should_discard(header.opcode) ? discard_area() : nullptr;
    }
  }
  if (path_ != path) [[unlikely]]
    announce(path);

  Draft& draft = next_draft();
  draft.label = {payload_size, mtu};
  set_streams(payload_size == Ring::kRunBytes && copies_.streams());
  std::uint8_t* after_headers = wire::write_headers(header, 0, draft.bytes.data());
  pending_ = {written_.slot + 1, end.byte};
  if (!is_acknowledgement) awaited_ = pending_.slot;
  return is_inline ? after_headers : ring_->data_at(start);
}

[[gnu::noinline]] void RingLink::commit() {
  if (pending_.slot == written_.slot) [[unlikely]]
    return;
  // The reader should copy one run out while we copy the next in.
  const bool is_bulk = pending_.byte - written_.byte >= kBytesWorthPublishing;
  Draft& draft = next_draft();
  const std::size_t used = wire::Opcode{draft.bytes[0]}.header_size() +
                           (pending_.byte == written_.byte ? draft.label.payload_size : 0);
  written_.byte = pending_.byte;
  add_draft(used <= RingSlot::kRiderOffset);
  if (!is_bulk) return;
  publish();
  if (draft.label.payload_size == Ring::kRunBytes) copies_.on_run(now());
}

inline void RingLink::add_draft(bool has_room_for_rider) {
  carrier_ = has_room_for_rider ? &next_draft() : nullptr;
  if (++written_.slot - published_ >= kMostDrafts) return publish();
  unpublished_.push_back(unpublished_hook_);
}

inline bool RingLink::is_clear_for(const wire::Path& path) const {
  return written_.slot - consumed_.slot < Ring::kSlots - kSlotsForAcknowledgements && path_ == path;
}

[[gnu::hot, gnu::flatten]] bool RingLink::send(const wire::Path& path, const wire::Header& header,
                                               const transport::Payload& payload,
                                               std::uint32_t mtu) {
  const std::uint32_t size = payload.size();
  const std::size_t used = header.opcode.header_size() + size;
  if (used > sizeof Draft::bytes || !is_clear_for(path)) {
    return Link::send(path, header, payload, mtu);
  }
  Draft& draft = next_draft();
  draft.label = {size, mtu};
  if (!payload.copy_to(wire::write_headers(header, 0, draft.bytes.data()))) return false;
  awaited_ = written_.slot + 1;
  add_draft(used <= RingSlot::kRiderOffset);
  return true;
}

[[gnu::hot, gnu::flatten]] bool RingLink::acknowledge(
    const wire::Path& path, const transport::Acknowledgement& acknowledgement, std::uint32_t mtu) {
  if (!is_clear_for(path)) return Link::acknowledge(path, acknowledgement, mtu);
  if (Draft* carrier = std::exchange(carrier_, nullptr)) {
    wire::write_headers(acknowledgement.header(), 0, &carrier->bytes[RingSlot::kRiderOffset]);
    carrier->label.has_rider = 1;
  } else {
    Draft& draft = next_draft();
    draft.label = {0, mtu};
    wire::write_headers(acknowledgement.header(), 0, draft.bytes.data());
    add_draft(true);
  }
  return true;
}

/// A ring has no checksum, so the reader gets a slot that it cannot parse.
void RingLink::commit_damaged() {
  constexpr wire::Opcode kNoOpcode{0xff};
  if (path_ && begin(*path_, {.opcode = kNoOpcode}, 0, wire::kMinMtu) != nullptr) commit();
  carrier_ = nullptr;
}

[[gnu::noinline]] void RingLink::publish() {
  carrier_ = nullptr;
  // The first stamp is stored last, so the reader finds all or nothing.
  for (std::uint32_t count = written_.slot - published_; count != 0; --count) {
    const Draft& draft = drafts_[count - 1];
    RingSlot& slot = ring_->slot_at(published_ + count - 1);
    slot.bytes = draft.bytes;
    slot.label.store(draft.label, std::memory_order_relaxed);
    slot.stamp.store(published_ + count, std::memory_order_release);
  }
  if (std::exchange(published_, written_.slot) == written_.slot) return;
  // With no fence here we can miss a request that is just being made. So a reader looks once
  // more, a tick after making it.
  if (ring_->wants_doorbell.load(std::memory_order_relaxed) != 0) [[unlikely]]
    ring_doorbell();
}

void RingLink::announce(const wire::Path& path) {
  publish();
  Draft& draft = next_draft();
  draft.label = {};
  store_unaligned(draft.bytes.data(), path);
  ++written_.slot;
  path_ = path;
  unpublished_.push_back(unpublished_hook_);
}

bool RingLink::should_discard(wire::Opcode opcode) {
  if (peer_->is_gone() || is_refused()) return true;
  const bool is_unreliable =
      opcode.service() == wire::Service::kUc || opcode.service() == wire::Service::kUd;
  return is_unreliable && full_.length(consumed_.slot, now()) > kPatienceBeforeDiscard;
}

void RingLink::ring_doorbell() {
  ring_->wants_doorbell.store(0, std::memory_order_seq_cst);
  peer_->send(Topic::kDoorbell);
}

bool RingLink::nudge_if_ignored(Instant now) {
  const auto is_read = [&] { return static_cast<std::int32_t>(awaited_ - consumed_.slot) <= 0; };
  if (is_read()) return false;
  consumed_ = ring_->consumed.load(std::memory_order_acquire);
  if (is_read() || nudged_at_ == consumed_.slot ||
      ignored_.length(consumed_.slot, now) < kPatienceBeforeNudge) {
    return false;
  }
  nudged_at_ = consumed_.slot;
  peer_->send(Topic::kDoorbell);
  return true;
}

bool RingLink::look_for_refusal() {
  constexpr Duration kTimeToAccept = 1s;
  is_accepted_ = ring_->is_accepted.load(std::memory_order_relaxed) != 0;
  if (is_accepted_) return false;
  if (handed_over_ == kNever && !peer_->has_unread_messages()) handed_over_ = now();
  return handed_over_ != kNever && now() - handed_over_ > kTimeToAccept && !peer_->is_stopped();
}

transport::PeerState RingLink::peer_state() {
  // First, since asking the peer leaves it a message.
  const bool has_reader = !is_refused();
  const transport::PeerState state = peer_.state();
  const bool has_unread = ring_->consumed.load(std::memory_order_acquire).slot != written_.slot;
  return state == transport::PeerState::kUnknown && has_reader && has_unread
             ? transport::PeerState::kBehind
             : state;
}

}  // namespace softhca::runtime
