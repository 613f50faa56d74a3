// A one-way queue of packets in memory that two processes share.
//
// Each packet, or run of packets, takes one slot, which is one cache line. A small one lies wholly
// in its slot, so it crosses between cores in a single transfer. A larger payload lies in the data
// area, at a position that both sides work out for themselves.
#pragma once

#include <array>
#include <atomic>
#include <cassert>

#include "core/wire/opcode.hpp"

namespace softhca::transport {

inline constexpr std::size_t kCacheLine = 64;

struct alignas(kCacheLine) RingSlot {
  /// What a slot holds, in one word.
  struct Label {
    std::uint32_t payload_size : 16;
    /// 0 if the slot holds the wire::Path of the packets that follow.
    std::uint32_t mtu : 15;
    /// An acknowledgement follows in the end of the slot, and counts as the next packet.
    std::uint32_t has_piggybacked_ack : 1;
  };
  static constexpr std::size_t kAckSize = 16;
  static constexpr std::size_t kAckOffset = kCacheLine - 8 - kAckSize;

  /// The slot's position plus one, stored last.
  std::atomic<std::uint32_t> stamp;
  std::atomic<Label> label;
  std::array<std::uint8_t, kCacheLine - 8> bytes;

  static bool holds_payload(wire::Opcode opcode, std::uint32_t payload_size) {
    return opcode.header_size() + payload_size <= sizeof bytes;
  }
};

struct Ring {
  static constexpr std::uint32_t kSlots = 1024;
  /// Small enough to stay in the cache, and cut so that both cores copy at once.
  static constexpr std::uint32_t kDataBytes = 512 * 1024;
  static constexpr std::uint32_t kRunBytes = 32 * 1024;

  static_assert(kDataBytes > UINT16_MAX, "any size that a label can hold must fit");

  /// Positions count up for ever and wrap at 2^32.
  struct Position {
    std::uint32_t slot = 0;
    std::uint32_t byte = 0;
  };

  /// Where a payload of `size` goes, if the last one ended at `end`. It never wraps.
  static std::uint32_t place(std::uint32_t end, std::uint32_t size) {
    const std::uint32_t start = (end + kCacheLine - 1) & ~(kCacheLine - 1);
    const std::uint32_t room = kDataBytes - start % kDataBytes;
    const std::uint32_t placed = size <= room ? start : start + room;
    assert(placed % kCacheLine == 0 && placed % kDataBytes + size <= kDataBytes);
    return placed;
  }

  RingSlot& slot_at(std::uint32_t position) { return slots[position % kSlots]; }
  std::uint8_t* data_at(std::uint32_t position) { return &data[position % kDataBytes]; }

  // Processors fetch lines in pairs, so these are two apart.
  alignas(2 * kCacheLine) std::atomic<Position> consumed;
  /// Set by a reader that is not watching, and cleared by the writer as it wakes the reader.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> wants_doorbell;
  /// Set once the reader has mapped the ring, which takes a descriptor and memory that it may not
  /// have.
  std::atomic<std::uint32_t> is_accepted;
  alignas(2 * kCacheLine) std::array<RingSlot, kSlots> slots;
  alignas(4096) std::array<std::uint8_t, kDataBytes> data;
};

}  // namespace softhca::transport
