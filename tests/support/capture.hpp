// Reads the packets in tests/captures.
#pragma once

#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/gid.hpp"

namespace softhca::testing {

struct CapturedPacket {
  Gid source;
  Gid destination;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint16_t ipv4_id = 0;
  /// The UDP payload: from the base transport header through the checksum.
  std::vector<std::uint8_t> datagram;
};

inline CapturedPacket decode_ethernet_frame(Bytes frame) {
  const Bytes ip = frame.subspan(14);
  const bool is_ipv4 = ip[0] >> 4 == 4;
  const Bytes udp = ip.subspan(is_ipv4 ? 20 : 40);
  const Bytes datagram = udp.subspan(8, load_be16(&udp[4]) - 8);
  return {.source = is_ipv4 ? Gid::from_ipv4(load_be32(&ip[12])) : Gid::from_bytes(&ip[8]),
          .destination = is_ipv4 ? Gid::from_ipv4(load_be32(&ip[16])) : Gid::from_bytes(&ip[24]),
          .source_port = load_be16(udp.data()),
          .destination_port = load_be16(&udp[2]),
          .ipv4_id = is_ipv4 ? load_be16(&ip[4]) : std::uint16_t{0},
          .datagram = {datagram.begin(), datagram.end()}};
}

/// `name` is a file's name without ".pcap".
inline std::vector<CapturedPacket> read_capture(const std::string& name) {
  constexpr std::size_t kFileHeaderSize = 24;
  constexpr std::size_t kRecordHeaderSize = 16;

  std::ifstream file{SOFTHCA_CAPTURES_DIR "/" + name + ".pcap", std::ios::binary};
  if (!file) throw std::runtime_error{"no capture named " + name};
  const std::vector<std::uint8_t> content{std::istreambuf_iterator<char>{file}, {}};

  std::vector<CapturedPacket> packets;
  for (Bytes rest = Bytes{content}.subspan(kFileHeaderSize); !rest.empty();) {
    const auto size = load_unaligned<std::uint32_t>(&rest[8]);
    packets.push_back(decode_ethernet_frame(rest.subspan(kRecordHeaderSize, size)));
    rest = rest.subspan(kRecordHeaderSize + size);
  }
  return packets;
}

}  // namespace softhca::testing
