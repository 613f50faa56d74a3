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
  ring_->is_accepted = 1;
}

[[gnu::hot, gnu::flatten]] void RingReader::read() {
  constexpr std::uint32_t kBatchSlots = 64;
  constexpr std::uint32_t kSlotsOfABurst = 3;
  constexpr std::uint32_t kSlotsFetchedAhead = 8;
  constexpr std::uint32_t kBatchBytes = 2 * Ring::kRunBytes;
  constexpr std::uint32_t kLongCopy = 4096;

  const Ring::Position first = read_;
  for (;;) {
    const RingSeal seal = next_->seal.load(std::memory_order_acquire);
    const bool is_declined = !take(seal.content, seal.payload_size, seal.cursor);
    if (is_declined) [[unlikely]]
      ring_->declined[read_.slot % Ring::kSlots].store(1, std::memory_order_relaxed);
    step();

    if (!has_packets()) break;
    const std::uint32_t slots = read_.slot - first.slot;
    const std::uint32_t bytes = read_.byte - first.byte;
    // The program may see a flag that has been placed, and crash, while a long copy goes on.
    const bool must_acknowledge =
        next_->seal.load(std::memory_order_relaxed).payload_size > kLongCopy;
    if (slots == kBatchSlots || bytes >= kBatchBytes || (must_acknowledge && bytes == 0)) break;
    if (must_acknowledge) ring_->consumed.store(read_, std::memory_order_release);

    // In a burst, the lines ahead are full already. Otherwise they are best left to the writer.
    if (slots < kSlotsOfABurst) continue;
    for (auto ahead = slots == kSlotsOfABurst ? 1 : kSlotsFetchedAhead; ahead <= kSlotsFetchedAhead;
         ++ahead) {
      __builtin_prefetch(&ring_->slot_at(read_.slot + ahead));
    }
  }

  ring_->consumed.store(read_, std::memory_order_release);
  if (opposite_) opposite_->on_answer();
  // As in RingLink::publish(), there is no fence.
  if (ring_->writer_doorbell.is_pending() && is_awaited_) [[unlikely]]
    ring_doorbell();
  is_awaited_ = false;
}

[[gnu::noinline]] void RingReader::ring_doorbell() { writer_->answer(ring_->writer_doorbell); }

inline void RingReader::step() {
  ++read_.slot;
  ++next_;
  if (read_.slot % Ring::kSlots != 0) [[likely]]
    return;
  next_ = &ring_->slot_at(0);
  lap_ = Ring::lap_of(read_.slot);
}

inline bool RingReader::take(RingSeal::Content content, std::uint32_t size, std::uint32_t cursor) {
  // The writer can still change the slot, so it is read once.
  std::memcpy(&arrival_.header, next_->bytes(), sizeof arrival_.header);
  const wire::Opcode opcode = arrival_.header.opcode;
  if (content > RingSeal::Content::kRequest || opcode.descriptor_size() == 0) [[unlikely]]
    return take_control(content);

  // The transport relies on these having 24 bits.
  wire::Header& header = arrival_.header;
  header.psn = Psn{header.psn.value()};
  header.dest_qp = Qpn{header.dest_qp.value()};
  header.source_qp = Qpn{header.source_qp.value()};

  // What the writer has acknowledged comes before what it sent afterwards.
  if (opposite_) opposite_->take_copy_of_cursor(cursor);

  if (RingSlot::holds_payload(opcode, size)) {
    arrival_.payload = {next_->bytes() + opcode.descriptor_size(), size};
    arrival_.run_mtu = 0;
  } else {
    const std::uint32_t start = Ring::place(read_.byte, size);
    arrival_.payload = {ring_->data_at(start), size};
    arrival_.run_mtu = size > route_.mtu ? route_.mtu : 0;
    read_.byte = start + size;
  }
  arrival_.awaits_cursor = content == RingSeal::Content::kRequest;
  is_awaited_ |= arrival_.awaits_cursor;
  return shard_.deliver(arrival_) || !arrival_.awaits_cursor;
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

  const RingRoute old = std::exchange(route_, load_unaligned<RingRoute>(&arrival_.header));
  if (route_.opposite != old.opposite) opposite_ = outgoing_.find_by_id(route_.opposite);
  const bool is_same_way = route_.path.source == old.path.source &&
                           route_.path.destination == old.path.destination &&
                           route_.path.ecn() == old.path.ecn();
  if (!is_same_way || arrival_.route == 0) arrival_.route = shard_.next_path_id();
  return true;
}

}  // namespace softhca::transport
