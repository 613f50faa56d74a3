#pragma once

#include <bit>
#include <memory>

#include "core/memory/key_table.hpp"
#include "core/transport/environment.hpp"
#include "core/transport/link.hpp"

namespace softhca::transport {

class Governor;

/// Within a long message or burst, an acknowledgement is requested this often.
inline constexpr std::uint32_t kAckInterval = 16;

/// What the two halves of a queue pair both need to know about it and its peer.
struct Connection {
  wire::Service service{};
  Accessor self;
  /// For a datagram QP these describe the latest destination, and the port's MTU.
  wire::Path path;
  Qpn peer_qp;
  std::uint32_t mtu = wire::kMaxMtu;
  std::shared_ptr<Link> link;
  /// Null on a lossless link.
  Governor* governor = nullptr;

  bool is_reliable() const {
    return service == wire::Service::kRc || service == wire::Service::kXrc;
  }

  /// The packets in a message of `bytes`. An empty message has one.
  std::uint32_t packets_for(std::uint64_t bytes) const {
    return bytes <= mtu ? 1 : ((bytes - 1) >> std::countr_zero(mtu)) + 1;
  }

  /// The most payload that the link takes at once.
  std::uint32_t max_payload() const { return std::max(link->limits().run_bytes, mtu); }

  wire::Header header(wire::Operation operation, Psn psn) const {
    return {.opcode = {service, operation}, .dest_qp = peer_qp, .psn = psn, .source_qp = self.qp};
  }

  std::uint8_t* begin(const wire::Header& header, std::uint32_t payload_size) const {
    return link->begin(path, header, payload_size, mtu);
  }

  /// Whether what arrived is cut up as our own path MTU demands.
  Checked<> check_segmentation(const Arrival& arrival) const {
    const std::size_t packet = arrival.packet_payload();
    const bool must_be_full = arrival.is_run() || !arrival.header.opcode.has(wire::kLast);
    const bool ends_in_full_packet =
        arrival.header.opcode.has(wire::kLast) || (arrival.payload.size() & (mtu - 1)) == 0;
    if (must_be_full ? packet == mtu && ends_in_full_packet : packet <= mtu) [[likely]]
      return {};
    return because(cause::MtuMismatch{packet, mtu});
  }
};

}  // namespace softhca::transport
