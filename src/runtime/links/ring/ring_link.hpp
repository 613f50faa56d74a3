#pragma once

#include "core/transport/link.hpp"
#include "runtime/directory/local_peer.hpp"
#include "runtime/links/ring/copy_chooser.hpp"
#include "runtime/links/ring/ring.hpp"

namespace softhca::runtime {

/// The writing end of a ring: a lossless link to one shard of a process on this host.
///
/// Slots are drafted in private memory and published together. A store to a line that the reader
/// has is slow, and stalls much of what follows it; in a burst, those waits overlap.
class RingLink final : public transport::Link {
 public:
  /// Makes a ring and hands its other end to `peer`.
  /// The link puts itself in `unpublished` whenever it needs a call of publish().
  static Result<std::shared_ptr<RingLink>> open(LocalPeer peer, adapter::ShardIndex shard,
                                                IntrusiveList<RingLink>& unpublished);
  RingLink(LocalPeer peer, MappedRing ring, IntrusiveList<RingLink>& unpublished);
  ~RingLink() override { publish(); }

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override;
  void commit() override;
  void commit_damaged() override;
  bool send(const wire::Path& path, const wire::Header& header, const transport::Payload& payload,
            std::uint32_t mtu) override;
  bool acknowledge(const wire::Path& path, const transport::Acknowledgement& acknowledgement,
                   std::uint32_t mtu) override;
  transport::PeerState peer_state() override;

  /// Lets the reader see what has been committed.
  void publish();

  /// Wakes a reader that has asked for no doorbell, and yet has left our requests unread: its
  /// program has stopped polling. Call now and then while waiting. Returns whether it did.
  bool nudge_if_ignored(Instant now);

  /// Whether the reader has been handed the ring, and has failed to take it.
  bool is_refused() {
    if (is_accepted_) [[likely]]
      return false;
    return look_for_refusal();
  }

  const Peer& peer() const { return *peer_; }

 private:
  static constexpr std::uint32_t kMostDrafts = 32;

  struct alignas(kCacheLine) Draft {
    RingSlot::Label label;
    alignas(8) decltype(RingSlot::bytes) bytes;
  };

  Draft& next_draft() { return drafts_[written_.slot - published_]; }
  bool has_room(Ring::Position end, std::uint32_t slots) const {
    return end.slot - consumed_.slot <= slots && end.byte - consumed_.byte <= Ring::kDataBytes;
  }
  /// Whether one more slot can be drafted for `path` with no more ado.
  bool is_clear_for(const wire::Path& path) const;
  void add_draft(bool has_room_for_rider);
  void announce(const wire::Path& path);
  bool should_discard(wire::Opcode opcode);
  void ring_doorbell();
  bool look_for_refusal();

  MappedRing ring_;
  Ring::Position written_;
  /// The slots from here to `written_` are drafts.
  std::uint32_t published_ = 0;
  /// As last seen. Looking takes the cache line from the reader, so it is done only when full.
  Ring::Position consumed_;
  /// Where `written_` will be after commit().
  Ring::Position pending_;
  /// The last draft, if it has room for an acknowledgement.
  Draft* carrier_ = nullptr;
  /// The end of the last slot that somebody is waiting on, which is any but an acknowledgement.
  std::uint32_t awaited_ = 0;
  std::optional<wire::Path> path_;
  LocalPeer peer_;
  CopyChooser copies_;
  IntrusiveList<RingLink>& unpublished_;
  ListHook<RingLink> unpublished_hook_{this};
  std::array<Draft, kMostDrafts> drafts_{};

  /// Since when the reader has stayed at one slot.
  struct Stall {
    std::uint32_t slot = 0;
    Instant since = kNever;

    Duration length(std::uint32_t current, Instant now) {
      if (since == kNever || slot != current) *this = {current, now};
      return now - since;
    }
  };
  Stall ignored_;
  Stall full_;
  std::optional<std::uint32_t> nudged_at_;
  bool is_accepted_ = false;
  /// Since when the reader has been known to have the message that brought the ring.
  Instant handed_over_ = kNever;
};

}  // namespace softhca::runtime
