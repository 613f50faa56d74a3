#include "core/ring/ring_reader.hpp"

namespace softhca::transport {

[[gnu::hot, gnu::flatten]] void RingReader::read_into(Shard& shard) {
  constexpr std::uint32_t kBatchSlots = 64;
  constexpr std::uint32_t kSlotsOfABurst = 3;
  constexpr std::uint32_t kSlotsFetchedAhead = 8;
  constexpr std::uint32_t kBatchBytes = 2 * Ring::kRunBytes;
  constexpr std::uint32_t kLongCopy = 4096;

  const Ring::Position first = read_;
  Arrival& arrival = arrival_;
  arrival.path = &path_;
  do {
    const RingSlot& slot = ring_->slot_at(read_.slot++);
    // In a burst, the lines ahead are full already. Otherwise they are best left to the writer.
    if (read_.slot - first.slot == kSlotsOfABurst) {
      for (std::uint32_t ahead = 1; ahead <= kSlotsFetchedAhead; ++ahead) {
        __builtin_prefetch(&ring_->slot_at(read_.slot + ahead));
      }
    } else if (read_.slot - first.slot > kSlotsOfABurst) {
      __builtin_prefetch(&ring_->slot_at(read_.slot + kSlotsFetchedAhead));
    }
    const RingSlot::Label label = slot.label.load(std::memory_order_relaxed);
    const std::uint32_t size = label.payload_size;
    // The program may see a flag that has been placed, and crash, while a long copy goes on.
    if (size > kLongCopy && read_.byte == first.byte && read_.slot != first.slot + 1) {
      --read_.slot;
      break;
    }
    if (label.mtu == 0) [[unlikely]] {
      path_ = load_unaligned<wire::Path>(slot.bytes.data());
    } else if (!wire::parse(slot.bytes, arrival)) [[unlikely]] {
      ++shard.counters()[Counter::kBadChecksums];
    } else {
      const bool is_inline = RingSlot::holds_payload(arrival.header.opcode, size);
      if (is_inline) {
        arrival.payload = {arrival.payload.data(), size};
      } else {
        const std::uint32_t start = Ring::place(read_.byte, size);
        arrival.payload = {ring_->data_at(start), size};
        read_.byte = start + size;
      }
      arrival.run_mtu = label.mtu;
      shard.deliver(arrival);
      if (label.has_piggybacked_ack != 0 &&
          wire::parse(Bytes{slot.bytes}.last(RingSlot::kAckSize), arrival)) {
        shard.deliver(arrival);
      }
      // The writer of a long message is waiting for this room.
      if (size == Ring::kRunBytes) ring_->consumed.store(read_, std::memory_order_release);
    }
  } while (read_.slot - first.slot < kBatchSlots && read_.byte - first.byte < kBatchBytes &&
           has_packets());
  assert(read_.slot - first.slot <= kBatchSlots);
  ring_->consumed.store(read_, std::memory_order_release);
}

}  // namespace softhca::transport
