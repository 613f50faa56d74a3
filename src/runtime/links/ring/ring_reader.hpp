#pragma once

#include "core/transport/shard.hpp"
#include "runtime/links/ring/ring.hpp"

namespace softhca::runtime {

class Peer;

/// The reading end of a ring. It trusts nothing in the shared memory.
class RingReader {
 public:
  RingReader(const Peer& writer, MappedRing ring) : ring_{std::move(ring)}, writer_{&writer} {}

  bool has_packets() const {
    return ring_->slot_at(read_.slot).stamp.load(std::memory_order_acquire) == read_.slot + 1;
  }

  /// Delivers a batch: short enough that acknowledgements and other rings get their turn.
  void read_into(transport::Shard& shard);

  /// Returns false if that was asked for already.
  bool request_doorbell() {
    return ring_->wants_doorbell.load(std::memory_order_relaxed) == 0 &&
           ring_->wants_doorbell.exchange(1) == 0;
  }

  bool is_written_by(const Peer& peer) const { return writer_ == &peer; }

 private:
  MappedRing ring_;
  Ring::Position read_;
  wire::Path path_;
  /// Kept here because clearing one takes as long as parsing a packet.
  transport::Arrival arrival_;
  const Peer* writer_;
};

}  // namespace softhca::runtime
