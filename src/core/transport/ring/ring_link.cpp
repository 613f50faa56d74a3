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

std::uint64_t RingLink::id_of(const wire::Path& path, std::uint32_t mtu) {
  if (named_.path != path || named_.mtu != mtu) ++latest_path_id_;
  named_ = {path, mtu};
  return latest_path_id_;
}

[[gnu::hot]] std::uint8_t* RingLink::begin(const wire::Path& path, const wire::Header& header,
                                           std::uint32_t payload_size, std::uint32_t mtu) {
  if (unpublished_hook_.is_linked()) stage();
  if (!has_announced(path, mtu) || !is_clear_for(header.opcode.descriptor_size(), payload_size))
      [[unlikely]] {
    if (!make_way(path, mtu, header.opcode, payload_size)) return discarded_payload();
  }
  return begin_packet(header.opcode, payload_size, [&](wire::Header& place) { place = header; });
}

[[gnu::hot]] void RingLink::commit() {
  if (is_discarding_) [[unlikely]]
    return;
  seal(RingSeal::Content::kPacket);
  if (pending_bytes_ != 0) commit_in_data_area(pending_bytes_);
  publish_later();
}

void RingLink::publish_later() {
  lists_.unpublished.push_back(unpublished_hook_);
  lists_.deferred.add(DeferredWork::kQueued);
}

/// A ring has no checksum, so the reader gets a slot that makes no sense.
void RingLink::commit_damaged() {
  constexpr wire::Opcode kNoOpcode{0xff};
  if (!route_) return;
  const std::uint8_t* place = begin(route_->path, {.opcode = kNoOpcode}, 0, route_->mtu);
  if (place != nullptr) commit();
}

bool RingLink::open_for_request(const wire::Path& path, std::uint32_t mtu, std::uint64_t path_id,
                                wire::Opcode opcode, std::uint32_t payload_size) {
  const bool is_open =
      has_announced(path, mtu) && is_clear_for(opcode.descriptor_size(), payload_size);
  if (!is_open && !make_way(path, mtu, opcode, payload_size)) return false;
  lists_.awaiting.push_back(awaiting_hook_);
  requests_path_id_ = has_waiters() ? 0 : path_id;
  return true;
}

[[gnu::noinline]] bool RingLink::make_way(const wire::Path& path, std::uint32_t mtu,
                                          wire::Opcode opcode, std::uint32_t payload_size) {
  const bool was_staging = is_staging();
  if (was_staging) publish();
  // No payload is written between this and the route that tells of it.
  is_wide_ = wants_width_;
  // One slot more than the packet's, for a change of route.
  const std::uint32_t needed =
      2 + (opcode.kind() == wire::Kind::kAcknowledge ? 0 : kSlotsForAcknowledgements);
  const auto has_room = [&] {
    return free_slots() >= needed &&
           (RingSlot::holds_payload(opcode.descriptor_size(), payload_size) ||
            has_room_for(payload_size));
  };
  if (!has_room()) consumed_ = ring_->consumed.load(std::memory_order_acquire);
  if (!has_room()) {
    const bool is_unreliable =
        opcode.service() == wire::Service::kUc || opcode.service() == wire::Service::kUd;
    is_discarding_ =
        peer_->is_gone() || is_refused() ||
        (is_unreliable && full_.length(consumed_.slot, clock_.now()) > kWaitBeforeDiscarding);
    // So the next packet comes here too.
    end_ = next_;
    requests_path_id_ = 0;
    return false;
  }

  is_discarding_ = false;
  if (!has_announced(path, mtu)) {
    route_ = {path, mtu, is_wide_, opposite_ ? opposite_->id : 0};
    path_id_ = requests_path_id_ = 0;
    open_window(1);
    begin_slot(sizeof(wire::Header), 0,
               [&](wire::Header& place) { store_unaligned(&place, *route_); });
    seal(RingSeal::Content::kRoute);
    publish_later();
  }
  open_window(std::max(free_slots(), kSlotsForAcknowledgements + 1) - kSlotsForAcknowledgements);
  if (was_staging) stage();
  return true;
}

/// Nothing may be staged. The window gets at least one slot, and at most `slots`.
void RingLink::open_window(std::uint32_t slots) {
  if (!is_awaiting()) {
    oldest_ = newest_ = std::begin(awaited_);
  } else if (newest_ == std::end(awaited_)) {
    newest_ = std::begin(awaited_);
  }
  const auto rest_of_awaited = static_cast<std::uint32_t>(std::end(awaited_) - newest_);
  const std::uint32_t rest_of_lap = Ring::kSlots - written_.slot % Ring::kSlots;
  lap_ = Ring::lap_of(written_.slot);
  next_ = &ring_->slot_at(written_.slot);
  end_ = next_ + std::min({slots, rest_of_lap, rest_of_awaited});
}

/// A slot is free once the reader has passed it, and its requester has been told.
std::uint32_t RingLink::free_slots() const {
  std::uint32_t used = written_.slot - consumed_.slot;
  if (is_awaiting()) used = std::max(used, written_.slot - oldest_->position);
  return Ring::kSlots - std::min(used, Ring::kSlots);
}

[[gnu::noinline]] std::uint8_t* RingLink::discarded_payload() {
  if (!is_discarding_) return nullptr;
  if (!discarded_) discarded_ = std::make_unique<decltype(discarded_)::element_type>();
  return discarded_->data();
}

Copier* RingLink::copier_for_run() const { return copies_.streams() ? &streaming_copier : nullptr; }

[[gnu::noinline]] void RingLink::commit_in_data_area(std::uint32_t payload_size) {
  written_.byte = place(payload_size) + payload_size;
  // The reader should copy one run out while we copy the next in.
  if (payload_size >= kBytesWorthPublishing) publish();
  if (payload_size >= Ring::kBulkBytes) count_run(payload_size);
}

/// The first few rings that carry bulk get the memory for it.
void RingLink::count_run(std::uint32_t size) {
  constexpr std::uint32_t kRunsBeforeWidening = 2 * Ring::kNarrowBytes / Ring::kBulkBytes;
  constexpr std::uint32_t kMostWideRings = 4;
  copies_.on_run(size, clock_);
  if (wants_width_ || ++runs_ < kRunsBeforeWidening || lists_.wide >= kMostWideRings) return;
  wants_width_ = true;
  ++lists_.wide;
  announce_anew();
}

void RingLink::announce_anew() {
  route_.reset();
  path_id_ = requests_path_id_ = 0;
}

/// The reader gets to none of the slots until the first has its lap.
[[gnu::noinline]] void RingLink::copy_staged() {
  RingSlot* const place = in_ring_.next;
  const RingSlot& first = staged_.front();
  const std::ptrdiff_t count = next_ - &first;
  if (count != 0) {
    std::copy_n(&first + 1, count - 1, place + 1);
    place->header = first.header;
    place->seal.content = first.seal.content;
    place->seal.payload_size = first.seal.payload_size;
    place->seal.cursor = first.seal.cursor;
    place->set_lap(first.seal.lap);
  }
  next_ = place + count;
  end_ = in_ring_.end;
  in_ring_ = {};
}

[[gnu::noinline]] void RingLink::ring_doorbell() {
  is_waiter_waking_ = peer_->answer(ring_->reader_doorbell);
}

// ---- The reader's cursor ----

[[gnu::hot, gnu::flatten, gnu::noinline]] void RingLink::tell_requesters(std::uint32_t cursor) {
  if (oldest_ + 1 != newest_) return tell_of_burst(cursor);
  const Awaited& slot = *oldest_++;
  was_placed(slot) ? slot.requester->on_executed(slot.end()) : tell_of_other(slot);
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void RingLink::tell_of_burst(std::uint32_t cursor) {
  // The cursor may be a lie, and a requester that is told may send more.
  for (std::uint32_t left = Ring::kSlots; left != 0; --left) {
    const bool is_placed = was_placed(*oldest_);
    const Awaited slot =
        is_placed ? take_run_of_placed(cursor) : *std::exchange(oldest_, after(oldest_));
    const bool is_last = !is_awaiting() || !has_passed_oldest(cursor);
    is_placed ? slot.requester->on_executed(slot.end()) : tell_of_other(slot);
    if (is_last) return;
  }
}

/// Takes the oldest slot and those like it, and returns the last, whose news includes the others.
inline RingLink::Awaited RingLink::take_run_of_placed(std::uint32_t cursor) {
  const Requester* const requester = oldest_->requester;
  const Awaited* const end = oldest_ < newest_ ? newest_ : std::end(awaited_);
  Awaited* last = oldest_;
  for (Awaited* next = last + 1; next != end; last = next++) {
    if (next->requester != requester || !Ring::precedes(next->position, cursor) ||
        !was_placed(*next))
      break;
  }
  oldest_ = after(last);
  return *last;
}

/// For an atomic or a probe, and for data that was declined or has been forgotten.
[[gnu::noinline]] void RingLink::tell_of_other(Awaited slot) {
  std::atomic<std::uint32_t>& mark = mark_of(slot);
  const bool is_declined = mark.load(std::memory_order_relaxed) != 0;
  if (is_declined) mark.store(0, std::memory_order_relaxed);
  if (slot.kind() == Awaited::kProbe) slot.requester->on_probe_reply(slot.position, !is_declined);
  if (slot.kind() != Awaited::kAtomic) return;
  patience_ = 0;
  if (!is_declined)
    slot.requester->on_found(slot.end() - 1, ring_->slot_at(slot.position).header.operand);
}

std::optional<std::uint32_t> RingLink::probe(Requester& requester, const wire::Header& header) {
  publish();
  consumed_ = ring_->consumed.load(std::memory_order_acquire);
  if (free_slots() == 0) return std::nullopt;
  const std::uint32_t position = written_.slot;
  open_window(1);
  begin_slot(sizeof header, 0, [&](wire::Header& place) { place = header; });
  lists_.awaiting.push_back(awaiting_hook_);
  *newest_ = {&requester, position};
  newest_++->set_kind(Awaited::kProbe);
  seal(RingSeal::Content::kProbe);
  publish();
  return position;
}

void RingLink::forget(const Requester& requester) {
  for (Awaited* slot = oldest_; slot != newest_; slot = after(slot)) {
    if (slot->requester == &requester) slot->set_kind(Awaited::kForgotten);
  }
}

void RingLink::carry_cursor_of(const std::shared_ptr<Ring>& opposite) {
  if (opposite_ == opposite) return;
  opposite_ = opposite;
  own_cursor_ = &opposite->consumed;
  announce_anew();
}

void RingLink::leave_if_idle() {
  if (is_awaiting()) return;
  awaiting_hook_.unlink();
  requests_path_id_ = 0;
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
  // A look at the process reads /proc, which the usual handover should not cost.
  constexpr Duration kTimeBeforeLooking = 100ms;
  is_accepted_ = ring_->is_accepted.load(std::memory_order_relaxed) != 0;
  if (is_accepted_) return false;
  const Instant now = clock_.now();
  if (handed_over_ == kNever && !peer_->has_unread_messages()) handed_over_ = now;
  if (handed_over_ == kNever || now - handed_over_ < kTimeBeforeLooking) return false;
  // A reader can be stopped between taking the message and mapping the ring, and needs its time
  // once it goes on.
  const std::optional<Instant> running_at = peer_->seen_running_at();
  if (!running_at) handed_over_ = now;
  return running_at && *running_at - handed_over_ > kTimeToAccept;
}

}  // namespace softhca::transport
