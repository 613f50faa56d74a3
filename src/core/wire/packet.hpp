// The transport headers of RoCEv2. Inline, because the UDP link runs this for every packet.
#pragma once

#include <cstdint>
#include <utility>

#include "core/base/bytes.hpp"
#include "core/base/numbers.hpp"
#include "core/wire/opcode.hpp"
#include "core/wire/syndrome.hpp"

namespace softhca::wire {

inline constexpr std::uint16_t kDefaultPartitionKey = 0xffff;
inline constexpr std::uint32_t kMinMtu = 256;
inline constexpr std::uint32_t kMaxMtu = 4096;
inline constexpr std::uint32_t kMaxMessageSize = 1U << 31;

/// Bits of the fifth byte of the base header, which the checksum does not cover.
enum Signal : std::uint8_t {
  /// Backward explicit congestion notification. It is set in a congestion notification packet,
  /// and in our acknowledgement of a marked packet.
  kCongestionEcho = 0x40,
  /// A reserved bit, which other peers ignore. In a sequence NAK it offers to hold packets that
  /// come after a gap. In a request it takes up that offer.
  kSelectiveRepair = 0x01,
};

/// The fields of every header, in host order. The opcode says which of them count.
///
/// This is also what a ring's slot holds, up to Opcode::descriptor_size(). So the fields that most
/// packets need come first, and those that no opcode needs together share a place.
struct Header {
  Opcode opcode;
  bool solicited : 1 = false;
  bool ack_requested : 1 = false;
  /// Bits 5-4: a range or the whole region. Bits 3-0: global visibility, persistence.
  std::uint8_t flush_scope : 6 = 0;
  Syndrome syndrome;
  /// Of `Signal`.
  std::uint8_t signals = 0;
  Qpn dest_qp;
  Psn psn;
  /// Only a datagram has this on the wire.
  Qpn source_qp;
  union {
    /// Immediate data, or the key to invalidate.
    std::uint32_t immediate = 0;
    /// The count of messages that the responder has completed.
    std::uint32_t message_count;
  };
  union {
    std::uint32_t queue_key = 0;
    std::uint32_t xrc_srq;
  };

  Key remote_key;
  /// Of the whole message.
  std::uint32_t length = 0;
  std::uint64_t remote_address = 0;

  /// The value to swap in or add; in an atomic acknowledgement, the value that was found.
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
};

static_assert(offsetof(Header, remote_key) == kBaseDescriptorSize &&
              offsetof(Header, operand) == kRdmaDescriptorSize &&
              sizeof(Header) == kAtomicDescriptorSize);

/// The first words of a Header: its opcode with the flags, `dest_qp`, `psn` and `source_qp`.
using HeaderStart [[gnu::vector_size(16)]] = std::uint32_t;
static_assert(offsetof(Header, dest_qp) == 4 && offsetof(Header, immediate) == sizeof(HeaderStart));

/// A packet that has been parsed. It borrows its payload.
struct Packet {
  Header header;
  Bytes payload;
  /// We send no other, so this is no part of a Header.
  std::uint16_t partition_key = kDefaultPartitionKey;
};

constexpr std::size_t padding_for(std::size_t payload_size) { return -payload_size & 3; }

/// The size of a packet from its base header through its padding.
constexpr std::size_t packet_size(Opcode opcode, std::size_t payload_size) {
  return opcode.header_size() + payload_size + padding_for(payload_size);
}

/// Writes the headers of a packet at `out` and returns where its payload goes.
inline std::uint8_t* write_headers(const Header& header, std::size_t payload_size,
                                   std::uint8_t* out,
                                   std::uint16_t partition_key = kDefaultPartitionKey) {
  const auto put32 = [&](std::uint32_t value) { store_be32(std::exchange(out, out + 4), value); };
  const auto put64 = [&](std::uint64_t value) { store_be64(std::exchange(out, out + 8), value); };
  const Opcode opcode = header.opcode;

  put32(std::uint32_t{opcode.value()} << 24 | std::uint32_t{header.solicited} << 23 |
        padding_for(payload_size) << 20 | partition_key);
  put32(std::uint32_t{header.signals} << 24 | header.dest_qp.value());
  put32(std::uint32_t{header.ack_requested} << 31 | header.psn.value());
  if (opcode.has(kXrcHeader)) put32(header.xrc_srq & kMask24);
  if (opcode.has(kDatagramHeader))
    put64(std::uint64_t{header.queue_key} << 32 | header.source_qp.value());
  if (opcode.has(kFlushHeader)) put32(header.flush_scope);
  if (opcode.has(kRdmaHeader | kAtomicHeader)) {
    put64(header.remote_address);
    put32(header.remote_key.value());
    if (opcode.has(kRdmaHeader)) {
      put32(header.length);
    } else {
      put64(header.operand);
      put64(header.compare);
    }
  }
  if (opcode.has(kAckHeader)) {
    put32(std::uint32_t{header.syndrome.value()} << 24 | (header.message_count & kMask24));
    if (opcode.has(kAtomicAckHeader)) put64(header.operand);
  }
  if (opcode.has(kImmediateHeader | kInvalidateHeader)) put32(header.immediate);
  return out;
}

/// Parses `bytes`, which run from the base header through the padding, into `packet`. Each byte
/// is read once, so it is safe on memory that a peer can still write. Returns false for a short
/// packet, an unknown opcode or an unknown version.
inline bool parse(Bytes bytes, Packet& packet) {
  if (bytes.size() < kBaseHeaderSize) return false;
  const std::uint8_t* in = bytes.data();
  const auto get32 = [&] { return load_be32(std::exchange(in, in + 4)); };
  const auto get64 = [&] { return load_be64(std::exchange(in, in + 8)); };

  const std::uint32_t first = get32();
  const Opcode opcode(first >> 24);
  const std::size_t overhead = opcode.header_size() + (first >> 20 & 3);
  const std::uint32_t version = first >> 16 & 0xf;
  if (opcode.kind() == Kind::kInvalid || version != 0 || bytes.size() < overhead) return false;

  Header& header = packet.header;
  header.opcode = opcode;
  header.solicited = (first >> 23 & 1) != 0;
  packet.partition_key = static_cast<std::uint16_t>(first);
  const std::uint32_t second = get32();
  header.signals = second >> 24;
  header.dest_qp = Qpn{second};
  const std::uint32_t third = get32();
  header.ack_requested = third >> 31 != 0;
  header.psn = Psn{third};
  if (opcode.has(kXrcHeader)) header.xrc_srq = get32() & kMask24;
  if (opcode.has(kDatagramHeader)) {
    header.queue_key = get32();
    header.source_qp = Qpn{get32()};
  }
  if (opcode.has(kFlushHeader)) header.flush_scope = get32() & 0x3f;
  if (opcode.has(kRdmaHeader | kAtomicHeader)) {
    header.remote_address = get64();
    header.remote_key = Key{get32()};
    if (opcode.has(kRdmaHeader)) {
      header.length = get32();
    } else {
      header.operand = get64();
      header.compare = get64();
    }
  }
  if (opcode.has(kAckHeader)) {
    const std::uint32_t word = get32();
    header.syndrome = Syndrome(word >> 24);
    header.message_count = word & kMask24;
    if (opcode.has(kAtomicAckHeader)) header.operand = get64();
  }
  if (opcode.has(kImmediateHeader | kInvalidateHeader)) header.immediate = get32();
  packet.payload = {in, bytes.size() - overhead};
  return true;
}

}  // namespace softhca::wire
