// The invariant CRC (ICRC): the CRC-32 that ends a RoCEv2 packet. It covers the IP and UDP
// headers as well, less the fields that routers change.
#pragma once

#include <cstdint>

#include "core/base/bytes.hpp"
#include "core/wire/ip_header.hpp"

namespace softhca::wire {

inline constexpr std::size_t kIcrcSize = 4;

/// The IP and UDP headers around a packet.
struct Envelope {
  Path path;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
};

/// Fills the last four bytes of `datagram`, a UDP payload that begins with a base header.
void write_icrc(const Envelope& envelope, std::uint16_t ipv4_id, MutableBytes datagram);

// The same in steps, between which the caller continues the CRC-32.
/// Sums the first `size` bytes of `datagram`, which include its base header.
std::uint32_t begin_icrc(const Envelope& envelope, std::uint16_t ipv4_id, Bytes datagram,
                         std::size_t size);
/// `rest` is what `crc` does not cover, up to the datagram's end.
void finish_icrc(std::uint32_t crc, MutableBytes rest);

/// Whether `datagram` is long enough to be a packet and ends with the right ICRC.
///
/// A UDP socket does not show the IPv4 identification, which the sum covers. If `likely_ipv4_id`
/// does not fit, this asks whether any identification does, which leaves a 16-bit check.
bool check_icrc(const Envelope& envelope, std::uint16_t likely_ipv4_id, Bytes datagram);

}  // namespace softhca::wire
