#pragma once

#include <memory>
#include <vector>

#include "core/wire/icrc.hpp"
#include "core/wire/ip_header.hpp"
#include "core/wire/packet.hpp"

namespace softhca::sim {

/// Hosts are numbered from 0, and host N has the address 10.0.0.1 + N.
inline constexpr std::uint32_t kFirstAddress = 0x0a000001;
inline Gid address_of(std::uint32_t host) { return Gid::from_ipv4(kFirstAddress + host); }

/// Ethernet's header, checksum, preamble and gap, and the IPv4 and UDP headers.
inline constexpr std::uint32_t kFraming = 38 + wire::kIpv4HeaderSize + wire::kUdpHeaderSize;

struct Inlet;

/// A packet on its way.
struct Frame {
  wire::Path path;
  /// From the base header through the padding.
  std::uint32_t size = 0;
  /// As in transport::Arrival.
  std::uint32_t run_mtu = 0;
  bool is_control = false;
  /// Where it entered the switch that holds it.
  Inlet* inlet = nullptr;
  /// The encoded packet, or just its headers if nobody will look at the data.
  std::vector<std::uint8_t> bytes;

  wire::Opcode opcode() const { return wire::Opcode{bytes[0]}; }
  Qpn destination_qp() const { return Qpn{load_be32(&bytes[4])}; }
  Psn psn() const { return Psn{load_be32(&bytes[8])}; }
  std::uint32_t source() const { return path.source.ipv4() - kFirstAddress; }
  std::uint32_t destination() const { return path.destination.ipv4() - kFirstAddress; }
  bool can_be_marked() const { return path.ecn() != wire::Ecn::kNotCapable; }
  void mark() {
    if (can_be_marked()) path.set_ecn(wire::Ecn::kMarked);
  }
  /// How much of a cable's time, and of a switch's buffer, it takes.
  std::uint32_t wire_size() const { return kFraming + size + wire::kIcrcSize; }
};

using FramePtr = std::unique_ptr<Frame>;

/// Acknowledgements and CNPs, which an adapter sends ahead of requests and data.
inline bool is_control(wire::Opcode opcode) { return opcode.kind() > wire::Kind::kReadResponse; }

/// Something that frames can be given to.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void accept(FramePtr frame) = 0;
  /// Hosts ask before each packet. After a no, they wait for Host::poke().
  virtual bool has_room_for(wire::Opcode /*opcode*/) { return true; }
};

}  // namespace softhca::sim
