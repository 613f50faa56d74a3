#pragma once

#include "core/transport/ring/outgoing_rings.hpp"

namespace softhca::transport {

class Shard;

/// The reading end of a ring. It trusts nothing in the shared memory.
class RingReader {
 public:
  RingReader(std::unique_ptr<RingPeer> writer, std::shared_ptr<Ring> ring, Shard& shard,
             const OutgoingRings& outgoing);
  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;

  bool has_packets() const { return next_->seal.load(std::memory_order_acquire).lap == lap_; }
  /// Delivers a batch: short enough that acknowledgements and other rings get their turn. Call it
  /// only if there are packets.
  void read();

  /// Returns false if a doorbell was asked for already.
  bool request_doorbell(Doorbell doorbell) { return ring_->reader_doorbell.ask(doorbell); }

  PeerId writer() const { return writer_->id(); }
  const std::shared_ptr<Ring>& ring() const { return ring_; }

 private:
  /// Returns false for a request or a probe that is to be declined.
  bool take(RingSeal::Content content, std::uint32_t size, std::uint32_t cursor);
  bool take_control(RingSeal::Content content);
  void step();
  void ring_doorbell();

  RingSlot* next_;
  std::uint8_t lap_ = Ring::lap_of(0);
  /// Whether the writer waits for any slot of this batch.
  bool is_awaited_ = false;
  Ring::Position read_;
  std::shared_ptr<Ring> ring_;
  Shard& shard_;
  /// Our ring whose cursor the slots carry, if there is one.
  std::shared_ptr<RingLink> opposite_;
  RingRoute route_{.mtu = wire::kMaxMtu};
  /// Kept here because clearing one takes as long as delivering a packet.
  Arrival arrival_{.path = &route_.path, .reader = this};
  const OutgoingRings& outgoing_;
  std::unique_ptr<RingPeer> writer_;
};

}  // namespace softhca::transport
