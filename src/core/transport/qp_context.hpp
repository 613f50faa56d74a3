#pragma once

#include <bit>
#include <memory>

#include "core/memory/key_table.hpp"
#include "core/transport/counters.hpp"
#include "core/transport/environment.hpp"
#include "core/transport/link.hpp"

namespace softhca::transport {

class Shard;

/// What the parts of a queue pair all need to know about it and its peer. Only it changes this.
struct QpContext {
  wire::Service service{};
  Accessor self;
  /// For a datagram QP these describe the latest destination, and the port's MTU.
  wire::Path path;
  Qpn peer_qp;
  /// What most requests to that peer start with, but for the opcode and the PSN.
  wire::HeaderStart header_start{};
  std::uint32_t mtu = wire::kMaxMtu;
  std::shared_ptr<Link> link;
  /// For a reliable QP: the ring that `link` is, or leads into through a tap.
  RingLink* ring = nullptr;
  /// Whether `link` is that ring itself, whose cursor then acknowledges requests.
  bool is_on_ring = false;
  /// Stands for `path` and `mtu` in `ring`.
  std::uint64_t path_id = 0;
  /// Null on a lossless link.
  CongestionState* congestion = nullptr;
  /// Those of the QP's port.
  Counters* counters = nullptr;
  ibv_qp_attr attributes{};

  /// A QP that has yet to be given a port counts as one of the first.
  PortNumber port() const { return std::max<PortNumber>(attributes.port_num, 1); }
  void count(Counter counter, std::uint64_t amount = 1) const { counters->add(counter, amount); }
  void count_sent(std::uint32_t packets, std::uint32_t bytes) const {
    count(Counter::kSentPackets, packets);
    count(Counter::kSentBytes, bytes);
  }

  bool is_reliable() const {
    return service == wire::Service::kRc || service == wire::Service::kXrc;
  }

  /// Whether the responder can keep packets that come after a gap.
  bool offers_to_hold() const {
    return service == wire::Service::kRc && congestion != nullptr &&
           congestion->parameters().selective_repair;
  }

  /// The `timeout` attribute as a time, not yet scaled. For 0, which means none, it is the floor.
  Duration ack_timeout() const {
    // The peer is a process that has to be scheduled. Hardware has a floor too, and a higher one.
    return std::max<Duration>(decode_timeout(attributes.timeout), 16ms);
  }

  /// The packets in a message of `bytes`. An empty message has one.
  std::uint32_t packets_for(std::uint64_t bytes) const {
    return bytes <= mtu ? 1 : ((bytes - 1) >> std::countr_zero(mtu)) + 1;
  }

  /// How much of a message goes into its next packet or run. Runs are shorter near the end, since
  /// the peer can begin to copy the last only when we have finished.
  std::uint32_t next_payload(std::uint64_t remaining) const {
    const std::uint32_t most = std::max(link->limits().run_bytes, mtu);
    return remaining / 2 >= most ? most : std::min<std::uint32_t>(remaining, std::bit_floor(most));
  }

  wire::Header header(wire::Operation operation, Psn psn) const {
    return {.opcode = {service, operation}, .dest_qp = peer_qp, .psn = psn, .source_qp = self.qp};
  }

  std::uint8_t* begin(const wire::Header& header, std::uint32_t payload_size) const {
    return link->begin(path, header, payload_size, mtu);
  }

  /// Whether what arrived is cut up as our own path MTU demands (InfiniBand C9-92).
  bool is_cut_right(const Arrival& arrival, wire::Opcode opcode) const {
    const std::size_t size = arrival.payload.size();
    const bool is_last = opcode.has(wire::kLast);
    if (arrival.is_run()) return arrival.run_mtu == mtu && (is_last || (size & (mtu - 1)) == 0);
    return is_last ? size <= wire::kMinMtu || size <= mtu : size == mtu;
  }
};

}  // namespace softhca::transport
