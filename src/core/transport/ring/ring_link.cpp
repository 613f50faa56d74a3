#include "core/transport/ring/ring_link.hpp"

#include "core/transport/requester/requester.hpp"

namespace softhca::transport {
namespace {

/// Requests leave these slots free, so that a full ring does not hold up the other direction.
constexpr std::uint32_t kSlotsForAcknowledgements = 64;
constexpr std::uint32_t kBytesWorthPublishing = 4096;
constexpr Duration kTimeForWaiterToWake = 200us;
/// An adapter would go on filling the receives of a program that is stopped, so an unreliable QP
/// waits for one. But it never holds up a sender, so the wait has an end.
constexpr Duration kWaitBeforeDiscarding = 10s;

constinit struct StreamingCopier final : Copier {
  bool copy(MutableBytes into, const std::uint8_t* from) override {
    return guarded_stream(into.data(), from, into.size());
  }
} streaming_copier;

}  // namespace

RingLink::RingLink(std::unique_ptr<RingPeer> peer, std::shared_ptr<Ring> ring, const Clock& clock,
                   Lists& lists)
    : Link{{.run_bytes = Ring::kRunBytes}},
      ring_{std::move(ring)},
      lists_{lists},
      peer_{std::move(peer)},
      clock_{clock} {}

// ---- Writing ----

[[gnu::hot]] std::uint8_t* RingLink::begin(const wire::Path& path, const wire::Header& header,
                                           std::uint32_t payload_size, std::uint32_t mtu) {
  if (!has_announced(path, mtu) || !is_clear_for(header.opcode, payload_size)) [[unlikely]] {
    if (!make_way(path, mtu, header.opcode, payload_size)) return discarded_payload();
  }
  return begin_slot(header.opcode, payload_size, [&](wire::Header& place) { place = header; });
}

[[gnu::hot]] void RingLink::commit() {
  if (is_discarding_) [[unlikely]]
    return;
  seal(RingSeal::Content::kPacket);
  lists_.unpublished.push_back(unpublished_hook_);
}

/// A ring has no checksum, so the reader gets a slot that makes no sense.
void RingLink::commit_damaged() {
  constexpr wire::Opcode kNoOpcode{0xff};
  if (!route_) return;
  const std::uint8_t* place = begin(route_->path, {.opcode = kNoOpcode}, 0, route_->mtu);
  if (place != nullptr) commit();
}

[[gnu::noinline]] bool RingLink::make_way(const wire::Path& path, std::uint32_t mtu,
                                          wire::Opcode opcode, std::uint32_t payload_size) {
  if (!Ring::precedes(written_.slot + 1, slot_limit_) || !has_room_for(payload_size)) {
    consumed_ = ring_->consumed.load(std::memory_order_acquire);
  }
  // One slot more than the packet's, for a change of route.
  const std::uint32_t kept =
      opcode.kind() == wire::Kind::kAcknowledge ? 0 : kSlotsForAcknowledgements;
  const bool has_room =
      free_slots() >= 2 + kept &&
      (RingSlot::holds_payload(opcode, payload_size) || has_room_for(payload_size));
  if (!has_room) {
    const bool is_unreliable =
        opcode.service() == wire::Service::kUc || opcode.service() == wire::Service::kUd;
    is_discarding_ =
        peer_->is_gone() || is_refused() ||
        (is_unreliable && full_.length(consumed_.slot, clock_.now()) > kWaitBeforeDiscarding);
    // So the next packet comes here too.
    slot_limit_ = written_.slot;
    return false;
  }

  is_discarding_ = false;
  slot_limit_ = written_.slot + free_slots() - kSlotsForAcknowledgements;
  if (has_announced(path, mtu)) return true;
  route_ = {path, mtu, opposite_ ? opposite_->id : 0};
  path_id_ = 0;
  store_unaligned(&next_slot().header, *route_);
  pending_ = {};
  seal(RingSeal::Content::kRoute);
  lists_.unpublished.push_back(unpublished_hook_);
  return true;
}

/// A slot is free once the reader has passed it, and its requester has been told.
std::uint32_t RingLink::free_slots() const {
  std::uint32_t used = written_.slot - consumed_.slot;
  if (is_awaiting())
    used = std::max(used, written_.slot - awaited_[oldest_ % Ring::kSlots].position);
  return Ring::kSlots - std::min(used, Ring::kSlots);
}

[[gnu::noinline]] std::uint8_t* RingLink::discarded_payload() {
  if (!is_discarding_) return nullptr;
  if (!discarded_) discarded_ = std::make_unique<decltype(discarded_)::element_type>();
  return discarded_->data();
}

[[gnu::noinline]] std::uint8_t* RingLink::begin_in_data_area() {
  set_copier(pending_.size == Ring::kRunBytes && copies_.streams() ? &streaming_copier : nullptr);
  return ring_->data_at(Ring::place(written_.byte, pending_.size));
}

[[gnu::noinline]] void RingLink::commit_in_data_area() {
  written_.byte = Ring::place(written_.byte, pending_.size) + pending_.size;
  set_copier(nullptr);
  // The reader should copy one run out while we copy the next in.
  if (pending_.size >= kBytesWorthPublishing || written_.slot - published_ == kMostStaged)
    publish();
  if (pending_.size == Ring::kRunBytes) copies_.on_run(clock_);
}

[[gnu::noinline]] void RingLink::publish_now() { publish(); }

[[gnu::noinline]] void RingLink::ring_doorbell() {
  is_waiter_waking_ = peer_->answer(ring_->reader_doorbell);
}

// ---- The reader's cursor ----

[[gnu::hot, gnu::flatten, gnu::noinline]] void RingLink::tell_requesters(std::uint32_t cursor) {
  // The cursor may be a lie, and a requester that is told may send more.
  for (std::uint32_t left = newest_ - oldest_; left != 0 && has_passed_oldest(cursor); --left) {
    const Awaited slot = awaited_[oldest_ % Ring::kSlots];
    ++oldest_;
    std::atomic<std::uint32_t>& mark = ring_->declined[slot.position % Ring::kSlots];
    const bool is_declined = mark.load(std::memory_order_relaxed) != 0;
    if (is_declined) [[unlikely]]
      mark.store(0, std::memory_order_relaxed);
    if (slot.requester == nullptr) continue;
    if (slot.is_probe) [[unlikely]] {
      slot.requester->on_probe_reply(slot.position, !is_declined);
    } else if (!is_declined) [[likely]] {
      if (left == 1 || !is_oldest_executed_for(*slot.requester, cursor))
        slot.requester->on_executed(Psn{slot.end_psn});
    }
  }
}

/// News of a later request includes the earlier ones, so a burst is told of once.
inline bool RingLink::is_oldest_executed_for(const Requester& requester,
                                             std::uint32_t cursor) const {
  const Awaited& slot = awaited_[oldest_ % Ring::kSlots];
  return slot.requester == &requester && !slot.is_probe && Ring::precedes(slot.position, cursor) &&
         ring_->declined[slot.position % Ring::kSlots].load(std::memory_order_relaxed) == 0;
}

std::optional<std::uint32_t> RingLink::probe(Requester& requester, const wire::Header& header) {
  consumed_ = ring_->consumed.load(std::memory_order_acquire);
  if (free_slots() == 0) return std::nullopt;
  const std::uint32_t position = written_.slot;
  next_slot().header = header;
  pending_ = {};
  await({&requester, position, 0, true});
  seal(RingSeal::Content::kProbe);
  publish();
  return position;
}

void RingLink::forget(const Requester& requester) {
  for (std::uint32_t index = oldest_; index != newest_; ++index) {
    Awaited& slot = awaited_[index % Ring::kSlots];
    if (slot.requester == &requester) slot.requester = nullptr;
  }
}

void RingLink::carry_cursor_of(const std::shared_ptr<Ring>& opposite) {
  if (opposite_ == opposite) return;
  opposite_ = opposite;
  own_cursor_ = &opposite->consumed;
  route_.reset();
  path_id_ = 0;
}

void RingLink::leave_if_idle() {
  if (!is_awaiting()) awaiting_hook_.unlink();
}

bool RingLink::has_unread_before(std::uint32_t end) {
  const std::uint32_t unread = written_.slot - ring_->consumed.load(std::memory_order_acquire).slot;
  return written_.slot - end < std::min(unread, Ring::kSlots) && !is_refused();
}

// ---- The reader's process ----

bool RingLink::wake_idle_reader(Instant now, Duration patience) {
  if (consumed_.slot == written_.slot) return false;
  consumed_ = ring_->consumed.load(std::memory_order_acquire);
  is_waiter_waking_ &= consumed_.slot != written_.slot;
  if (is_waiter_waking_) patience = kTimeForWaiterToWake;
  if (consumed_.slot == written_.slot || woken_at_ == consumed_.slot ||
      unread_.length(consumed_.slot, now) < patience) {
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

}  // namespace softhca::transport
