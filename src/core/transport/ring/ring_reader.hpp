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

  bool has_packets() const { return next_->lap() == lap_; }
  /// Delivers a batch: short enough that acknowledgements and other rings get their turn. Call it
  /// only if there are packets.
  void read();

  /// Returns false if a doorbell was asked for already.
  bool request_doorbell(Doorbell doorbell) { return ring_->reader_doorbell.ask(doorbell); }

  PeerId writer() const { return writer_->id(); }
  const std::shared_ptr<Ring>& ring() const { return ring_; }

 private:
  // These return false for a request or a probe that is to be declined.
  bool take();
  bool take_request(wire::Opcode opcode);
  bool take_any(RingSeal::Content content);
  bool take_packet(wire::Opcode opcode, bool awaits_cursor);
  bool take_atomic(wire::Opcode opcode);
  bool take_control(RingSeal::Content content);
  void decline() { ring_->declined[read_.slot % Ring::kSlots].store(1, std::memory_order_relaxed); }
  void read_rest_of_header(std::size_t size);
  void take_and_step();
  void read_burst();
  bool continues_batch(Ring::Position start);
  void ring_doorbell();

  /// Kept here because clearing one takes as long as delivering a packet.
  Arrival arrival_{.reader = this};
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
  const OutgoingRings& outgoing_;
  std::unique_ptr<RingPeer> writer_;
};

}  // namespace softhca::transport
