// A packet or a work request, as a fault rule sees it.
#pragma once

#include <optional>
#include <string_view>

#include "core/base/gid.hpp"
#include "core/base/port_set.hpp"
#include "core/base/quantities.hpp"
#include "core/wire/packet.hpp"

namespace softhca::adapter {

/// A bit for each operation of the wire, each kind of NAK and each connection manager message.
using TrafficKinds = std::uint64_t;

struct Traffic {
  static Traffic of_packet(const Gid& destination, const wire::Header& header, Bytes payload,
                           PortNumber port = 1);
  /// A request counts as the packet that would carry all of it.
  static Traffic of_request(const Gid& destination, Qpn qp, wire::Opcode only, PortNumber port = 1);

  Gid peer;
  /// Ours.
  Qpn qp;
  wire::Service service{};
  TrafficKinds kind = 0;
  PortNumber port = 1;
};

/// What `opcode=` selects.
struct OpcodeFilter {
  TrafficKinds kinds = 0;
  std::optional<wire::Service> service;

  bool matches(const Traffic& traffic) const {
    return (kinds & traffic.kind) != 0 && (!service || service == traffic.service);
  }
  /// Whether a program can post anything that it selects.
  bool selects_requests() const;
};

/// Takes the names of verbs ("RDMA_WRITE") and of the wire ("RC_SEND_ONLY", "NAK", "REQ").
Parsed<OpcodeFilter> parse_opcode_filter(std::string_view name);

}  // namespace softhca::adapter
