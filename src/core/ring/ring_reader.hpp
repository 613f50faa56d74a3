#pragma once

#include <memory>

#include "core/ring/ring.hpp"
#include "core/ring/ring_peer.hpp"
#include "core/transport/shard.hpp"

namespace softhca::transport {

/// The reading end of a ring. It trusts nothing in the shared memory.
class RingReader {
 public:
  RingReader(PeerId writer, std::shared_ptr<Ring> ring) : ring_{std::move(ring)}, writer_{writer} {
    ring_->is_accepted = 1;
  }

  bool has_packets() const {
    return ring_->slot_at(read_.slot).stamp.load(std::memory_order_acquire) == read_.slot + 1;
  }

  /// Delivers a batch: short enough that acknowledgements and other rings get their turn.
  void read_into(Shard& shard);

  /// Returns false if a doorbell was asked for already.
  bool request_doorbell() {
    if (ring_->wants_doorbell.load(std::memory_order_relaxed) != 0) return false;
    return ring_->wants_doorbell.exchange(1) == 0;
  }

  PeerId writer() const { return writer_; }

 private:
  std::shared_ptr<Ring> ring_;
  Ring::Position read_;
  wire::Path path_;
  /// Kept here because clearing one takes as long as parsing a packet.
  Arrival arrival_;
  PeerId writer_;
};

}  // namespace softhca::transport
