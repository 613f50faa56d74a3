#pragma once

#include <memory>
#include <optional>

#include "core/base/backoff.hpp"
#include "core/base/clock.hpp"
#include "core/transport/link.hpp"
#include "core/transport/ring/copy_chooser.hpp"
#include "core/transport/ring/ring.hpp"
#include "core/transport/ring/ring_peer.hpp"

namespace softhca::transport {

class Requester;

/// The writing end of a ring: a lossless link to one shard of a process on this host.
///
/// Slots are staged in private memory and published together. A store to a line that the reader has
/// is slow, and stalls much of what follows it; in a burst, those waits overlap. And a reader that
/// is watching a slot would take its line back while the slot was being filled.
class RingLink final : public Link {
 public:
  /// The lists of a shard in which a link puts itself.
  struct Lists {
    /// Those that need a call of publish().
    IntrusiveList<RingLink> unpublished;
    /// Those that may need a call of take_cursor().
    IntrusiveList<RingLink> awaiting;
  };

  RingLink(std::unique_ptr<RingPeer> peer, std::shared_ptr<Ring> ring, const Clock& clock,
           Lists& lists);
  ~RingLink() override { publish(); }

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;
  void commit_damaged() override;
  PeerState peer_state() override { return peer_->state(); }
  RingLink* ring() override { return this; }

  /// As begin(), but `describe(header)` writes the header in its place. `path_id` stands for this
  /// path and MTU and for no others.
  template <typename Describe>
  std::uint8_t* begin_in_place(const wire::Path& path, std::uint32_t mtu, std::uint64_t path_id,
                               wire::Opcode opcode, std::uint32_t payload_size, Describe describe) {
    if (path_id != path_id_ || !is_clear_for(opcode, payload_size)) [[unlikely]] {
      if (!make_way(path, mtu, opcode, payload_size)) return discarded_payload();
      path_id_ = path_id;
    }
    return begin_slot(opcode, payload_size, describe);
  }

  /// As commit(), for a request that ends before the PSN `end`. The requester, if one is given,
  /// will be told once it has been executed. The caller must publish().
  void commit_request(Requester* requester, Psn end) {
    if (is_discarding_) [[unlikely]]
      return;
    if (requester == nullptr) return seal(RingSeal::Content::kPacket);
    await({requester, written_.slot, end.value(), false});
    seal(RingSeal::Content::kRequest);
  }

  /// Asks whether the QP that `header` names still owes `requester` an answer. Returns the position
  /// that the reply will have, or nothing if the ring is full.
  std::optional<std::uint32_t> probe(Requester& requester, const wire::Header& header);
  /// The requester is told nothing more.
  void forget(const Requester& requester);

  /// Lets the reader see what has been committed.
  void publish() {
    if (published_ == written_.slot) return;
    // The first seal is stored last, so the reader finds all or nothing.
    for (std::uint32_t count = written_.slot - published_; count != 0; --count) {
      const StagedSlot& staged = staged_[count - 1];
      RingSlot& slot = ring_->slot_at(published_ + count - 1);
      slot.header = staged.header;
      slot.seal.store(staged.seal, std::memory_order_release);
    }
    published_ = written_.slot;
    // With no fence here we can miss a request that is just being made. So a reader looks once
    // more, a tick after making it.
    if (ring_->reader_doorbell.is_pending()) [[unlikely]]
      ring_doorbell();
  }

  // ---- The reader's cursor ----

  /// Tells the requesters of what the reader has passed. Returns whether there was any.
  ///
  /// A look at the cursor takes its line from the reader, whose answer then waits for that line.
  /// So while the two sides take turns, one that `can_wait` does so for the copy in the answer.
  bool take_cursor(bool can_wait) {
    if (!is_awaiting()) return false;
    if (can_wait && patience_ != 0) {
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
  static constexpr std::uint32_t kLooksSkipped = 100;

  struct alignas(kCacheLine) StagedSlot {
    RingSeal seal;
    wire::Header header;
  };

  /// A slot whose fate a requester wants to know.
  struct Awaited {
    /// Null once it has been forgotten.
    Requester* requester;
    std::uint32_t position;
    std::uint32_t end_psn : 31;
    bool is_probe : 1;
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

  bool has_room_for(std::uint32_t payload_size) const {
    return Ring::place(written_.byte, payload_size) + payload_size - consumed_.byte <=
           Ring::kDataBytes;
  }

  bool is_clear_for(wire::Opcode opcode, std::uint32_t payload_size) const {
    return Ring::precedes(written_.slot, slot_limit_) &&
           (RingSlot::holds_payload(opcode, payload_size) || has_room_for(payload_size));
  }

  bool has_announced(const wire::Path& path, std::uint32_t mtu) const {
    return route_ && route_->path == path && route_->mtu == mtu;
  }

  template <typename Describe>
  std::uint8_t* begin_slot(wire::Opcode opcode, std::uint32_t payload_size, Describe describe) {
    assert(payload_size <= Ring::kRunBytes);
    const bool is_inline = RingSlot::holds_payload(opcode, payload_size);
    StagedSlot& slot = next_slot();
    std::uint8_t* after_header =
        reinterpret_cast<std::uint8_t*>(&slot.header) + opcode.descriptor_size();
    describe(slot.header);
    pending_ = {payload_size, is_inline};
    return is_inline ? after_header : begin_in_data_area();
  }

  StagedSlot& next_slot() {
    assert(written_.slot - published_ < kMostStaged);
    return staged_[written_.slot - published_];
  }

  void seal(RingSeal::Content content) {
    const std::uint32_t burst = written_.slot - published_;
    staged_[burst].seal = {Ring::lap_of(written_.slot), content,
                           static_cast<std::uint16_t>(pending_.size),
                           own_cursor_->load(std::memory_order_relaxed).slot};
    ++written_.slot;
    if (!pending_.is_inline) return commit_in_data_area();
    if (burst == kMostStaged - 1) [[unlikely]]
      publish_now();
  }

  void await(const Awaited& slot) {
    assert(newest_ - oldest_ < Ring::kSlots);
    awaited_[newest_ % Ring::kSlots] = slot;
    ++newest_;
    lists_.awaiting.push_back(awaiting_hook_);
  }
  bool is_awaiting() const { return oldest_ != newest_; }
  bool has_passed_oldest(std::uint32_t cursor) const {
    return Ring::precedes(awaited_[oldest_ % Ring::kSlots].position, cursor);
  }
  bool take(std::uint32_t cursor) {
    if (!has_passed_oldest(cursor)) return false;
    tell_requesters(cursor);
    return true;
  }
  void tell_requesters(std::uint32_t cursor);
  bool is_oldest_executed_for(const Requester& requester, std::uint32_t cursor) const;

  /// Makes room and announces the route. Returns false if the ring is full.
  bool make_way(const wire::Path& path, std::uint32_t mtu, wire::Opcode opcode,
                std::uint32_t payload_size);
  std::uint32_t free_slots() const;
  /// Null if the sender should wait for room, and otherwise a place that nobody reads.
  std::uint8_t* discarded_payload();
  std::uint8_t* begin_in_data_area();
  void commit_in_data_area();
  void publish_now();
  void ring_doorbell();
  bool look_for_refusal();

  std::shared_ptr<Ring> ring_;
  /// In the opposite ring, once there is one.
  const std::atomic<Ring::Position>* own_cursor_ = &kNoCursor;
  Ring::Position written_;
  /// The slots from here to `written_` are staged.
  std::uint32_t published_ = 0;
  /// The reader's position as last seen, which may be a lie. Looking takes the cache line from
  /// the reader, so it is done only when the ring seems full.
  Ring::Position consumed_;
  /// The slots before this are known to be free.
  std::uint32_t slot_limit_ = 0;
  /// The payload that has been begun.
  struct {
    std::uint32_t size = 0;
    bool is_inline = true;
  } pending_;
  bool is_discarding_ = false;
  bool is_accepted_ = false;
  /// Of the route that was announced last, or 0.
  std::uint64_t path_id_ = 0;
  /// Positions in `awaited_`.
  std::uint32_t oldest_ = 0;
  std::uint32_t newest_ = 0;
  std::uint32_t patience_ = 0;
  Backoff waiting_for_answers_;
  Lists& lists_;
  ListHook<RingLink> awaiting_hook_{this};
  ListHook<RingLink> unpublished_hook_{this};
  std::array<StagedSlot, kMostStaged> staged_{};

  std::uint64_t id_ = ring_->id;
  std::shared_ptr<Ring> opposite_;
  std::optional<RingRoute> route_;
  std::unique_ptr<RingPeer> peer_;
  const Clock& clock_;
  CopyChooser copies_;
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
  std::array<Awaited, Ring::kSlots> awaited_;
};

}  // namespace softhca::transport
