// A one-way queue of packets in memory that two processes share.
//
// Each packet, or run of packets, takes one slot, which is one cache line. A small one lies wholly
// in its slot, so it crosses between cores in a single transfer. A larger payload lies in the data
// area, at a position that both sides work out for themselves.
//
// The reader executes a request before it moves its cursor, so the cursor is the acknowledgement.
// Where it could not, it declines the slot, and any answer travels as a packet. What an atomic has
// found goes back in the atomic's own slot.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cassert>

#include "core/transport/ring/doorbell.hpp"
#include "core/wire/ip_header.hpp"
#include "core/wire/packet.hpp"

namespace softhca::transport {

inline constexpr std::size_t kCacheLine = 64;

/// The first word of a slot.
struct alignas(8) RingSeal {
  enum class Content : std::uint8_t {
    kPacket,
    kRequest,  ///< A packet that is acknowledged once the reader's cursor has passed it.
    kProbe,    ///< Asks whether a QP still owes an answer. It is declined if not.
    kRoute,    ///< A RingRoute, for the slots that follow.
    kPassed,   ///< Was a kRequest for an atomic, and the reader has now passed it.
  };

  /// How often the writer has gone round, plus one. It is stored last of all.
  std::uint8_t lap = 0;
  Content content = Content::kPacket;
  std::uint16_t payload_size = 0;
  /// The writer's own cursor in the opposite ring, which spares its peer a look at that.
  std::uint32_t cursor = 0;
};

struct RingRoute {
  wire::Path path;
  std::uint32_t mtu;
  /// Whether payloads use the whole data area, and not only its first part.
  std::uint32_t is_wide;
  /// The id of the opposite ring, or 0.
  std::uint64_t opposite;
};

struct alignas(kCacheLine) RingSlot {
  RingSeal seal;
  /// A payload that fits takes the place of the fields that its opcode does not use.
  wire::Header header;

  /// `descriptor_size` is that of the opcode.
  static bool holds_payload(std::size_t descriptor_size, std::uint32_t payload_size) {
    return payload_size <= sizeof header - descriptor_size;
  }
  std::uint8_t lap() { return std::atomic_ref{seal.lap}.load(std::memory_order_acquire); }
  void set_lap(std::uint8_t lap) {
    std::atomic_ref{seal.lap}.store(lap, std::memory_order_release);
  }
  bool is_passed() {
    return std::atomic_ref{seal.content}.load(std::memory_order_acquire) ==
           RingSeal::Content::kPassed;
  }
  void set_passed() {
    std::atomic_ref{seal.content}.store(RingSeal::Content::kPassed, std::memory_order_release);
  }
  /// The writer can still change it, so each use needs a reading of its own.
  std::uint32_t payload_size() {
    return std::atomic_ref{seal.payload_size}.load(std::memory_order_relaxed);
  }
  std::uint8_t* bytes() { return reinterpret_cast<std::uint8_t*>(&header); }
};

static_assert(sizeof(RingSlot) == kCacheLine && sizeof(RingRoute) <= sizeof(wire::Header));

struct Ring {
  static constexpr std::uint32_t kSlots = 1024;
  /// Bulk is twice as fast if a line has left the reader's own cache by the time it is written
  /// again, which takes a data area that is larger than that cache.
  static constexpr std::uint32_t kDataBytes = 2 * 1024 * 1024;
  /// Most rings keep to this much of it, and the other pages are then never allocated.
  static constexpr std::uint32_t kNarrowBytes = 512 * 1024;
  /// A long message is cut into runs so that both cores copy at once. Each has an overhead like
  /// that of copying 4 KiB, so this is the most whole packets whose size a seal can hold.
  static constexpr std::uint32_t kRunBytes = 60 * 1024;
  /// Payloads of at least this size count as bulk. It is that of the runs near a message's end.
  static constexpr std::uint32_t kBulkBytes = std::bit_floor(kRunBytes);

  static_assert(kNarrowBytes > UINT16_MAX, "any size that a seal can hold must fit");

  /// Positions count up for ever and wrap at 2^32.
  struct Position {
    std::uint32_t slot = 0;
    std::uint32_t byte = 0;
  };

  /// Where a payload of `size` goes, if the last one ended at `end`. It never wraps.
  static std::uint32_t place(std::uint32_t end, std::uint32_t size, bool is_wide) {
    const std::uint32_t start = (end + kCacheLine - 1) & ~(kCacheLine - 1);
    const std::uint32_t offset = start % kDataBytes;
    const bool fits = offset + size <= (is_wide ? kDataBytes : kNarrowBytes);
    const std::uint32_t placed = fits ? start : start - offset + kDataBytes;
    assert(placed % kCacheLine == 0 && placed % kDataBytes + size <= kDataBytes);
    return placed;
  }

  static std::uint8_t lap_of(std::uint32_t position) { return position / kSlots + 1; }
  static bool precedes(std::uint32_t position, std::uint32_t other) {
    return static_cast<std::int32_t>(position - other) < 0;
  }

  RingSlot& slot_at(std::uint32_t position) { return slots[position % kSlots]; }
  std::uint8_t* data_at(std::uint32_t position) { return &data[position % kDataBytes]; }

  /// The reader's cursor. Processors fetch lines in pairs, so what follows is two away.
  alignas(2 * kCacheLine) std::atomic<Position> consumed;
  // Each of these is set by a side that stops watching, and cleared by the other as it rings.
  alignas(2 * kCacheLine) DoorbellRequest reader_doorbell;
  DoorbellRequest writer_doorbell;
  /// Set once the reader has mapped the ring, which takes a descriptor and memory that it may not
  /// have.
  std::atomic<std::uint32_t> is_accepted;
  /// Chosen by the writer. It is not 0, and no other ring has it.
  std::uint64_t id;
  /// The cursor does not acknowledge a slot whose mark the reader has set before passing it. The
  /// writer clears the mark before it uses the slot again.
  alignas(2 * kCacheLine) std::array<std::atomic<std::uint32_t>, kSlots> declined;
  alignas(2 * kCacheLine) std::array<RingSlot, kSlots> slots;
  alignas(4096) std::array<std::uint8_t, kDataBytes> data;
};

}  // namespace softhca::transport
