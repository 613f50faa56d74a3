#pragma once

#include <memory>
#include <optional>

#include "core/base/backoff.hpp"
#include "core/base/clock.hpp"
#include "core/transport/deferred_work.hpp"
#include "core/transport/link.hpp"
#include "core/transport/ring/copy_chooser.hpp"
#include "core/transport/ring/ring.hpp"
#include "core/transport/ring/ring_peer.hpp"

namespace softhca::transport {

class Requester;

/// The writing end of a ring: a lossless link to one shard of a process on this host.
///
/// A slot that comes alone is written in its place. Those of a burst are staged in private
/// memory and copied together: a store to a line that the reader has is slow, and stalls much of
/// what follows it, and in one copy those waits overlap.
class RingLink final : public Link {
 public:
  /// The lists of a shard in which a link puts itself.
  struct Lists {
    /// Those that need a call of publish().
    IntrusiveList<RingLink> unpublished;
    /// Those that may need a call of take_cursor().
    IntrusiveList<RingLink> awaiting;
    DeferredWork& deferred;
    /// How many of the shard's links are wide.
    std::uint32_t wide = 0;
  };

  RingLink(std::unique_ptr<RingPeer> peer, std::shared_ptr<Ring> ring, const Clock& clock,
           Lists& lists);
  ~RingLink() override {
    if (unpublished_hook_.is_linked()) publish();
  }

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;
  void commit_damaged() override;
  PeerState peer_state() override { return peer_->state(); }
  RingLink* ring() override { return this; }

  /// A number other than 0 that stands for this path and MTU, and for no others. QPs that are
  /// connected one after another get the same one, and can then take turns at no cost.
  std::uint64_t id_of(const wire::Path& path, std::uint32_t mtu);

  /// As begin(), but `describe(header)` writes the header in its place.
  template <typename Describe>
  std::uint8_t* begin_in_place(const wire::Path& path, std::uint32_t mtu, std::uint64_t path_id,
                               wire::Opcode opcode, std::uint32_t payload_size, Describe describe) {
    if (unpublished_hook_.is_linked()) stage();
    if (path_id != path_id_ || !is_clear_for(opcode.descriptor_size(), payload_size)) [[unlikely]] {
      if (!make_way(path, mtu, opcode, payload_size)) return discarded_payload();
      path_id_ = path_id;
    }
    return begin_packet(opcode, payload_size, describe);
  }

  // ---- Requests, which the cursor can acknowledge. The caller must publish() them ----

  bool is_open_for_request(std::uint64_t path_id, std::size_t descriptor_size,
                           std::uint32_t payload_size) const {
    if (path_id != requests_path_id_) [[unlikely]]
      return false;
    return is_clear_for(descriptor_size, payload_size);
  }
  /// Returns false if the ring is full.
  bool open_for_request(const wire::Path& path, std::uint32_t mtu, std::uint64_t path_id,
                        wire::Opcode opcode, std::uint32_t payload_size);
  /// Whether a full ring takes what begin() is given and throws it away, since nobody will read it.
  bool is_discarding() const { return is_discarding_; }

  /// The link must be open for it. Returns where the payload goes.
  template <typename Describe>
  std::uint8_t* begin_slot(std::size_t descriptor_size, std::uint32_t payload_size,
                           Describe describe) {
    assert(payload_size <= Ring::kRunBytes && is_clear_for(descriptor_size, payload_size));
    RingSlot& slot = *next_;
    slot.seal.payload_size = payload_size;
    describe(slot.header);
    if (!RingSlot::holds_payload(descriptor_size, payload_size)) [[unlikely]]
      return ring_->data_at(place(payload_size));
    return slot.bytes() + descriptor_size;
  }

  /// The best way to copy in a payload of that size, or null if that is the ordinary one.
  Copier* copier_for(std::uint32_t payload_size) const {
    return payload_size >= Ring::kBulkBytes ? copier_for_run() : nullptr;
  }

  /// For a request that ends before the PSN `end`. If it is committed as awaited, the requester
  /// will be told once it has been executed.
  void prepare_request(Requester* requester, Psn end) {
    *newest_ = {requester, written_.slot, end.value()};
  }
  /// The sizes are those that begin_slot() was given.
  void commit_request(bool is_awaited, std::size_t descriptor_size, std::uint32_t payload_size) {
    assert(newest_ != std::end(awaited_) && awaiting_hook_.is_linked());
    if (is_awaited) ++newest_;
    seal(is_awaited ? RingSeal::Content::kRequest : RingSeal::Content::kPacket);
    if (!RingSlot::holds_payload(descriptor_size, payload_size)) [[unlikely]]
      commit_in_data_area(payload_size);
  }

  /// The request that has just been committed as awaited is an atomic.
  void await_found() {
    Awaited& atomic = newest_[-1];
    atomic.set_kind(Awaited::kAtomic);
    if (&atomic == oldest_) patience_ = kLooksSkipped;
  }

  /// Asks whether the QP that `header` names still owes `requester` an answer. Returns the position
  /// that the reply will have, or nothing if the ring is full.
  std::optional<std::uint32_t> probe(Requester& requester, const wire::Header& header);
  /// The requester is told nothing more.
  void forget(const Requester& requester);

  /// The slots from now until publish() are part of a burst.
  void stage() {
    if (is_staging() || next_ == end_) return;
    in_ring_ = {next_, end_};
    end_ = staged_.data() + std::min(end_ - next_, std::ssize(staged_));
    next_ = staged_.data();
  }

  void unstage() {
    if (is_staging()) copy_staged();
  }

  /// Lets the reader see what has been committed, and wakes it if it has asked for that.
  void publish() {
    unstage();
    wake_reader();
  }
  /// The same, where nothing is staged.
  void wake_reader() {
    // With no fence here we can miss a request that is just being made. So a reader looks once
    // more, a tick after making it.
    if (ring_->reader_doorbell.is_pending()) [[unlikely]]
      ring_doorbell();
  }

  // ---- The reader's cursor ----

  /// Tells the requesters of what the reader has passed. Returns whether there was any.
  ///
  /// A look at the cursor takes its line from the reader, whose answer then waits for that line.
  /// So while the two sides take turns, one that `can_wait` does so for the copy in the answer. For
  /// an atomic it watches the slot, which it has to fetch in any case.
  bool take_cursor(bool can_wait) {
    if (!is_awaiting()) return false;
    if (can_wait && patience_ != 0) [[unlikely]] {
      if (oldest_->kind() == Awaited::kAtomic) return take_passed_atomic();
      --patience_;
      if (patience_ == 0) waiting_for_answers_.on_outcome(false);
      return false;
    }
    return take(ring_->consumed.load(std::memory_order_acquire).slot);
  }

  /// For the copy that a slot of the opposite ring has brought.
  void take_copy_of_cursor(std::uint32_t cursor) {
    if (!is_awaiting()) return;
    const bool has_news = take(cursor);
    if (has_news && patience_ != 0) waiting_for_answers_.on_outcome(true);
  }
  void on_answer() { patience_ = waiting_for_answers_.should_try() ? kLooksSkipped : 0; }

  /// From now on each slot carries our cursor in `opposite`.
  void carry_cursor_of(const std::shared_ptr<Ring>& opposite);
  /// Whether it uses the whole data area, or will from its next slot on.
  bool is_wide() const { return wants_width_; }
  std::uint64_t id() const { return id_; }
  /// Leaves `Lists::awaiting` if no slot is awaited.
  void leave_if_idle();

  /// The end of what has been committed.
  std::uint32_t position() const { return written_.slot; }
  /// Whether the reader has yet to get to `end`, and can.
  bool has_unread_before(std::uint32_t end);

  // ---- The reader's process ----

  /// Returns false if a doorbell was asked for already.
  bool request_doorbell(Doorbell doorbell) { return ring_->writer_doorbell.ask(doorbell); }
  /// Wakes a reader that has asked for no doorbell, and yet has left slots unread for `patience`:
  /// its program has stopped polling. Call now and then while waiting. Returns whether it did.
  bool wake_idle_reader(Instant now, Duration patience);
  /// Whether the reader has been handed the ring, and has failed to take it.
  bool is_refused() { return !is_accepted_ && look_for_refusal(); }
  const RingPeer& peer() const { return *peer_; }

 private:
  static constexpr std::uint32_t kMostStaged = 32;
  static constexpr std::atomic<Ring::Position> kNoCursor{};
  /// That many polls take about as long as a round trip between distant cores.
  static constexpr std::uint8_t kLooksSkipped = 100;

  /// A slot whose fate a requester wants to know.
  struct Awaited {
    /// A bare PSN in `kind_and_end` is of the first kind.
    enum Kind : std::uint8_t { kData = 0, kAtomic, kProbe, kForgotten };

    Requester* requester;
    std::uint32_t position;
    /// With bit-fields, writing one would first read the word.
    std::uint32_t kind_and_end;

    /// The PSN after the request.
    Psn end() const { return Psn{kind_and_end}; }
    Kind kind() const { return static_cast<Kind>(kind_and_end >> 24); }
    void set_kind(Kind kind) { kind_and_end = std::uint32_t{kind} << 24 | end().value(); }
  };

  /// Since when the reader has stayed at one slot.
  struct Stall {
    std::uint32_t slot = 0;
    Instant since = kNever;

    Duration length(std::uint32_t current, Instant now) {
      if (since == kNever || slot != current) *this = {current, now};
      return now - since;
    }
  };

  std::uint32_t place(std::uint32_t payload_size) const {
    return Ring::place(written_.byte, payload_size, is_wide_);
  }
  bool has_room_for(std::uint32_t payload_size) const {
    return place(payload_size) + payload_size - consumed_.byte <= Ring::kDataBytes;
  }

  bool is_clear_for(std::size_t descriptor_size, std::uint32_t payload_size) const {
    if (next_ == end_) [[unlikely]]
      return false;
    if (RingSlot::holds_payload(descriptor_size, payload_size)) [[likely]]
      return true;
    return has_room_for(payload_size);
  }

  bool has_announced(const wire::Path& path, std::uint32_t mtu) const {
    return route_ && route_->path == path && route_->mtu == mtu;
  }

  bool is_staging() const { return in_ring_.next != nullptr; }

  /// For commit(), which is not told the size.
  template <typename Describe>
  std::uint8_t* begin_packet(wire::Opcode opcode, std::uint32_t payload_size, Describe describe) {
    const std::size_t descriptor_size = opcode.descriptor_size();
    pending_bytes_ = RingSlot::holds_payload(descriptor_size, payload_size) ? 0 : payload_size;
    set_copier(copier_for(payload_size));
    return begin_slot(descriptor_size, payload_size, describe);
  }

  void seal(RingSeal::Content content) {
    RingSlot& slot = *next_;
    slot.seal.content = content;
    slot.seal.cursor = own_cursor_->load(std::memory_order_relaxed).slot;
    slot.set_lap(lap_);
    ++next_;
    ++written_.slot;
  }

  bool is_awaiting() const { return oldest_ != newest_; }
  Awaited* after(Awaited* slot) {
    ++slot;
    return slot != newest_ && slot == std::end(awaited_) ? std::begin(awaited_) : slot;
  }
  bool has_passed_oldest(std::uint32_t cursor) const {
    return Ring::precedes(oldest_->position, cursor);
  }
  bool take(std::uint32_t cursor) {
    if (!has_passed_oldest(cursor)) return false;
    tell_requesters(cursor);
    return true;
  }
  bool take_passed_atomic() {
    const std::uint32_t position = oldest_->position;
    RingSlot& slot = ring_->slot_at(position);
    return slot.lap() == Ring::lap_of(position) && slot.is_passed() && take(position + 1);
  }
  void tell_requesters(std::uint32_t cursor);
  void tell_of_burst(std::uint32_t cursor);
  bool was_placed(const Awaited& slot) const {
    return mark_of(slot).load(std::memory_order_relaxed) == 0 && slot.kind() == Awaited::kData;
  }
  Awaited take_run_of_placed(std::uint32_t cursor);
  void tell_of_other(Awaited slot);
  std::atomic<std::uint32_t>& mark_of(const Awaited& slot) const {
    return ring_->declined[slot.position % Ring::kSlots];
  }

  /// Makes room and announces the route. Returns false if the ring is full.
  bool make_way(const wire::Path& path, std::uint32_t mtu, wire::Opcode opcode,
                std::uint32_t payload_size);
  void open_window(std::uint32_t slots);
  std::uint32_t free_slots() const;
  /// Null if the sender should wait for room, and otherwise a place that nobody reads.
  std::uint8_t* discarded_payload();
  void commit_in_data_area(std::uint32_t payload_size);
  Copier* copier_for_run() const;
  void publish_later();
  void count_run(std::uint32_t size);
  void announce_anew();
  void copy_staged();
  void ring_doorbell();
  bool look_for_refusal();

  std::shared_ptr<Ring> ring_;
  /// In the opposite ring, once there is one.
  const std::atomic<Ring::Position>* own_cursor_ = &kNoCursor;
  /// The window: slots that can be written with no further thought. They are free, they are all in
  /// one lap, and `awaited_` has room for as many before it wraps. It is in the ring or in
  /// `staged_`.
  RingSlot* next_ = nullptr;
  RingSlot* end_ = nullptr;
  /// While slots are staged, the window as it was before.
  struct {
    RingSlot* next = nullptr;
    RingSlot* end = nullptr;
  } in_ring_;
  /// Of the route that was announced last, or 0.
  std::uint64_t path_id_ = 0;
  /// The same, but also 0 unless the link is in `Lists::awaiting` and has kept no QP waiting.
  std::uint64_t requests_path_id_ = 0;
  Ring::Position written_;
  /// The reader's position as last seen, which may be a lie. Looking takes the cache line from
  /// the reader, so it is done only when the ring seems full.
  Ring::Position consumed_;
  /// What the packet that has been begun has in the data area.
  std::uint16_t pending_bytes_ = 0;
  std::uint8_t lap_ = 0;
  bool is_wide_ = false;
  bool is_discarding_ = false;
  bool is_accepted_ = false;
  Awaited* oldest_ = awaited_;
  Awaited* newest_ = awaited_;
  /// While this is not 0, a poller leaves the cursor's line alone. It counts looks down, except
  /// during the wait for an atomic.
  std::uint8_t patience_ = 0;
  Backoff waiting_for_answers_;
  Lists& lists_;
  ListHook<RingLink> awaiting_hook_{this};
  ListHook<RingLink> unpublished_hook_{this};
  std::array<RingSlot, kMostStaged> staged_{};

  std::uint64_t id_ = ring_->id;
  std::shared_ptr<Ring> opposite_;
  std::optional<RingRoute> route_;
  /// What id_of() was last asked about, and its answer.
  RingRoute named_{};
  std::uint64_t latest_path_id_ = 0;
  std::unique_ptr<RingPeer> peer_;
  const Clock& clock_;
  CopyChooser copies_;
  std::uint32_t runs_ = 0;
  bool wants_width_ = false;
  Stall unread_;
  Stall full_;
  std::optional<std::uint32_t> woken_at_;
  /// The latest doorbell went to a waiter alone, and it may still be waking.
  bool is_waiter_waking_ = false;
  /// Since when the reader has been known to have the message that brought the ring.
  Instant handed_over_ = kNever;
  /// Takes the payloads of packets that are discarded. It is made for the first.
  std::unique_ptr<std::array<std::uint8_t, Ring::kRunBytes>> discarded_;
  /// Left as it is until used, since most rings never need all of it.
  union {
    Awaited awaited_[Ring::kSlots + 1];
  };
};

}  // namespace softhca::transport
