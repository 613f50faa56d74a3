#pragma once

#include <sys/socket.h>

#include <array>
#include <span>

#include "core/wire/icrc.hpp"
#include "os/descriptor.hpp"
#include "os/socket_address.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::runtime {

/// What one read from a socket gives: a packet, or several of one size that the kernel has kept
/// together (UDP_GRO), of which the last may be shorter.
struct Datagrams {
  wire::Envelope envelope;
  Ingress ingress;
  Bytes bytes;
  std::size_t segment_size = 0;

  /// Calls `action(packet, is_intact)` for each, without its checksum.
  template <typename Action>
  void for_each_packet(Action action) const {
    std::uint16_t index = 0;
    for (std::size_t at = 0; at < bytes.size(); at += segment_size) {
      const Bytes datagram = bytes.subspan(at, std::min(segment_size, bytes.size() - at));
      const bool is_intact = wire::check_icrc(envelope, index++, datagram);
      action(is_intact ? datagram.first(datagram.size() - wire::kIcrcSize) : datagram, is_intact);
    }
  }
};

/// Reads from sockets made by open_receiving_socket().
class UdpReader {
 public:
  explicit UdpReader(std::uint16_t port) : port_{port} {}

  /// Never waits. The result is valid until the next call.
  std::span<const Datagrams> read(const Descriptor& socket);

 private:
  static constexpr std::size_t kMostReads = 8;

  struct Buffer {
    SocketAddress source;
    iovec vector;
    alignas(cmsghdr) std::array<std::uint8_t, 192> control;
    alignas(64) std::array<std::uint8_t, 65'536> bytes;
  };

  std::uint16_t port_;
  /// How many reads to try at once.
  std::size_t batch_size_ = 1;
  std::array<mmsghdr, kMostReads> messages_{};
  std::array<Datagrams, kMostReads> results_;
  std::array<Buffer, kMostReads> buffers_;
};

}  // namespace softhca::runtime
