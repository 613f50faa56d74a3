#include "core/transport/ring/ring_reader.hpp"

#include "core/transport/shard.hpp"

namespace softhca::transport {

RingReader::RingReader(std::unique_ptr<RingPeer> writer, std::shared_ptr<Ring> ring, Shard& shard,
                       const OutgoingRings& outgoing)
    : next_{&ring->slot_at(0)},
      ring_{std::move(ring)},
      shard_{shard},
      outgoing_{outgoing},
      writer_{std::move(writer)} {
  arrival_.path = &route_.path;
  ring_->is_accepted = 1;
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void RingReader::read() {
  take_and_step();
  if (has_packets()) [[unlikely]]
    read_burst();

  Ring& ring = *ring_;
  ring.consumed.store(read_, std::memory_order_release);
  if (opposite_) opposite_->on_answer();
  // As in RingLink::publish(), there is no fence.
  if (ring.writer_doorbell.is_pending() && is_awaited_) [[unlikely]]
    ring_doorbell();
  is_awaited_ = false;
}

[[gnu::hot, gnu::flatten, gnu::noinline]] void RingReader::read_burst() {
  const Ring::Position start = ring_->consumed.load(std::memory_order_relaxed);
  while (has_packets() && continues_batch(start)) take_and_step();
}

[[gnu::noinline]] void RingReader::ring_doorbell() { writer_->answer(ring_->writer_doorbell); }

inline void RingReader::take_and_step() {
  if (!take()) [[unlikely]]
    decline();
  ++read_.slot;
  ++next_;
  if (read_.slot % Ring::kSlots != 0) [[likely]]
    return;
  next_ = &ring_->slot_at(0);
  lap_ = Ring::lap_of(read_.slot);
}

inline bool RingReader::continues_batch(Ring::Position start) {
  constexpr std::uint32_t kBatchSlots = 64;
  constexpr std::uint32_t kSlotsOfABurst = 3;
  constexpr std::uint32_t kSlotsFetchedAhead = 8;
  constexpr std::uint32_t kBatchBytes = 2 * Ring::kRunBytes;
  constexpr std::uint32_t kLongCopy = 4096;

  const std::uint32_t slots = read_.slot - start.slot;
  const std::uint32_t bytes = read_.byte - start.byte;
  // The program may see a flag that has been placed, and crash, while a long copy goes on.
  const bool must_acknowledge = next_->payload_size() > kLongCopy;
  if (slots >= kBatchSlots || bytes >= kBatchBytes || (must_acknowledge && bytes == 0))
    return false;
  if (must_acknowledge) ring_->consumed.store(read_, std::memory_order_release);

  // In a burst, the lines ahead are full already. Otherwise they are best left to the writer.
  if (slots < kSlotsOfABurst) return true;
  for (auto ahead = slots == kSlotsOfABurst ? 1 : kSlotsFetchedAhead; ahead <= kSlotsFetchedAhead;
       ++ahead) {
    __builtin_prefetch(&ring_->slot_at(read_.slot + ahead));
  }
  return true;
}

inline void RingReader::read_rest_of_header(std::size_t size) {
  constexpr std::size_t kStart = sizeof(wire::HeaderStart);
  std::memcpy(reinterpret_cast<std::uint8_t*>(&arrival_.header) + kStart, next_->bytes() + kStart,
              size - kStart);
}

inline bool RingReader::take() {
  // The writer can still change the slot, so each byte is read once. The transport relies on the
  // numbers having 24 bits.
  store_unaligned(&arrival_.header, load_unaligned<wire::HeaderStart>(next_->bytes()) &
                                        wire::HeaderStart{~0U, kMask24, kMask24, kMask24});
  const RingSeal::Content content = next_->seal.content;
  // The two commonest opcodes are passed as constants, which spares them every test of a trait.
  if (content == RingSeal::Content::kRequest) [[likely]] {
    if (arrival_.header.opcode == wire::kRcSend) [[likely]]
      return take_request(wire::kRcSend);
    if (arrival_.header.opcode == wire::kRcWrite) return take_request(wire::kRcWrite);
  }
  return take_any(content);
}

inline bool RingReader::take_request(wire::Opcode opcode) {
  read_rest_of_header(opcode.descriptor_size());
  return take_packet(opcode, true);
}

[[gnu::noinline, gnu::flatten]] bool RingReader::take_any(RingSeal::Content content) {
  read_rest_of_header(sizeof(wire::Header));
  const wire::Opcode opcode = arrival_.header.opcode;
  if (content > RingSeal::Content::kRequest || opcode.descriptor_size() == 0) [[unlikely]]
    return take_control(content);
  if (content == RingSeal::Content::kPacket) return take_packet(opcode, false);
  if (opcode == wire::kRcFetchAdd) return take_atomic(wire::kRcFetchAdd);
  if (opcode == wire::kRcCompareSwap) return take_atomic(wire::kRcCompareSwap);
  return take_packet(opcode, true);
}

/// It declines the slot itself, since the mark must be there once the slot is seen to be passed.
inline bool RingReader::take_atomic(wire::Opcode opcode) {
  arrival_.found = &next_->header.operand;
  if (!take_packet(opcode, true)) [[unlikely]]
    decline();
  next_->set_passed();
  // The reply to a later request of this batch must bring a cursor that has passed the atomic.
  ring_->consumed.store({read_.slot + 1, read_.byte}, std::memory_order_release);
  return true;
}

inline bool RingReader::take_packet(wire::Opcode opcode, bool awaits_cursor) {
  // What the writer has acknowledged comes before what it sent afterwards.
  if (opposite_) opposite_->take_copy_of_cursor(next_->seal.cursor);

  QueuePair* qp = shard_.find(arrival_.header.dest_qp);
  RingSlot& slot = *next_;
  const std::uint32_t size = slot.payload_size();
  arrival_.awaits_cursor = awaits_cursor;
  is_awaited_ |= awaits_cursor;

  const auto deliver = [&](const std::uint8_t* payload, std::uint32_t run_mtu) {
    arrival_.payload = {payload, size};
    arrival_.run_mtu = run_mtu;
    return shard_.deliver(qp, arrival_, opcode) || !awaits_cursor;
  };
  if (RingSlot::holds_payload(opcode.descriptor_size(), size)) [[likely]]
    return deliver(slot.bytes() + opcode.descriptor_size(), 0);
  const std::uint32_t start = Ring::place(read_.byte, size, route_.is_wide != 0);
  read_.byte = start + size;
  return deliver(ring_->data_at(start), size > route_.mtu ? route_.mtu : 0);
}

[[gnu::noinline]] bool RingReader::take_control(RingSeal::Content content) {
  if (content == RingSeal::Content::kProbe) {
    is_awaited_ = true;
    return shard_.owes_answer(arrival_.header.dest_qp, arrival_.header.source_qp);
  }
  if (content != RingSeal::Content::kRoute) {
    ++shard_.counters()[Counter::kBadChecksums];
    return content != RingSeal::Content::kRequest;
  }

  const RingRoute old = std::exchange(route_, load_unaligned<RingRoute>(next_->bytes()));
  if (route_.opposite != old.opposite) opposite_ = outgoing_.find_by_id(route_.opposite);
  const bool is_same_way = route_.path.source == old.path.source &&
                           route_.path.destination == old.path.destination &&
                           route_.path.ecn() == old.path.ecn();
  if (!is_same_way || arrival_.route == 0) arrival_.route = shard_.next_route_id();
  return true;
}

}  // namespace softhca::transport
