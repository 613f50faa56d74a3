#pragma once

#include <memory>

#include "core/base/clock.hpp"
#include "core/ring/copy_chooser.hpp"
#include "core/ring/ring.hpp"
#include "core/ring/ring_peer.hpp"

namespace softhca::transport {

/// The writing end of a ring: a lossless link to one shard of a process on this host.
///
/// Slots are staged in private memory and published together. A store to a line that the reader
/// has is slow, and stalls much of what follows it; in a burst, those waits overlap.
class RingLink final : public Link {
 public:
  /// The link puts itself in `unpublished` whenever it needs a call of publish().
  RingLink(std::unique_ptr<RingPeer> peer, std::shared_ptr<Ring> ring, const Clock& clock,
           IntrusiveList<RingLink>& unpublished);
  ~RingLink() override { publish(); }

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;
  void commit_damaged() override;
  bool send(const wire::Path& path, const wire::Header& header, const Payload& payload,
            std::uint32_t mtu) override;
  bool acknowledge(const wire::Path& path, const Acknowledgement& acknowledgement,
                   std::uint32_t mtu) override;
  PeerState peer_state() override;

  /// Lets the reader see what has been committed.
  void publish();

  /// Wakes a reader that has asked for no doorbell, and yet has left our requests unread: its
  /// program has stopped polling. Call now and then while waiting. Returns whether it did.
  bool wake_idle_reader(Instant now);

  /// Whether the reader has been handed the ring, and has failed to take it.
  bool is_refused() {
    if (is_accepted_) [[likely]]
      return false;
    return look_for_refusal();
  }

  const RingPeer& peer() const { return *peer_; }

 private:
  static constexpr std::uint32_t kMostStaged = 32;

  struct alignas(kCacheLine) StagedSlot {
    RingSlot::Label label;
    alignas(8) decltype(RingSlot::bytes) bytes;
  };

  StagedSlot& next_staged() {
    assert(written_.slot - published_ < kMostStaged);
    return staged_[written_.slot - published_];
  }
  bool has_room(Ring::Position end, std::uint32_t slots) const {
    return end.slot - consumed_.slot <= slots && end.byte - consumed_.byte <= Ring::kDataBytes;
  }
  /// Whether one more slot can be staged for `path` with no look at the reader's position.
  bool is_clear_for(const wire::Path& path) const;
  void stage(bool has_room_for_ack);
  void stage_path(const wire::Path& path);
  std::uint8_t* begin_when_full(wire::Opcode opcode);
  bool look_for_refusal();

  std::shared_ptr<Ring> ring_;
  Ring::Position written_;
  /// The slots from here to `written_` are staged.
  std::uint32_t published_ = 0;
  /// The reader's position as last seen, which may be a lie. Looking takes the cache line from
  /// the reader, so it is done only when the ring seems full.
  Ring::Position consumed_;
  /// Where `written_` will be after commit().
  Ring::Position pending_;
  /// The last staged slot, if it has room for an acknowledgement.
  StagedSlot* piggyback_slot_ = nullptr;
  /// The end of the last slot that somebody is waiting on, which is any but an acknowledgement.
  std::uint32_t awaited_ = 0;
  std::optional<wire::Path> path_;
  std::unique_ptr<RingPeer> peer_;
  const Clock& clock_;
  CopyChooser copies_;
  IntrusiveList<RingLink>& unpublished_;
  ListHook<RingLink> unpublished_hook_{this};
  std::array<StagedSlot, kMostStaged> staged_{};

  /// Since when the reader has stayed at one slot.
  struct Stall {
    std::uint32_t slot = 0;
    Instant since = kNever;

    Duration length(std::uint32_t current, Instant now) {
      if (since == kNever || slot != current) *this = {current, now};
      return now - since;
    }
  };
  Stall unread_;
  Stall full_;
  std::optional<std::uint32_t> woken_at_;
  bool is_accepted_ = false;
  /// Since when the reader has been known to have the message that brought the ring.
  Instant handed_over_ = kNever;
  /// Takes the payloads of packets that are discarded. It is made for the first.
  std::unique_ptr<std::array<std::uint8_t, Ring::kRunBytes>> discarded_;
};

}  // namespace softhca::transport
