#include "torture/network.hpp"

#include "torture/node.hpp"

namespace softhca::torture {
namespace {

using transport::Ring;
using transport::RingSeal;
using transport::RingSlot;

bool is_published(Ring& ring, std::uint32_t position) {
  return ring.slot_at(position).seal.lap == Ring::lap_of(position);
}

/// Calls `visit(header, seal)` for each packet or probe from `position` on, and returns where they
/// end.
template <typename Visit>
std::uint32_t for_each_packet(Ring& ring, std::uint32_t position, const Visit& visit) {
  for (; is_published(ring, position); ++position) {
    const RingSlot& slot = ring.slot_at(position);
    const RingSeal seal = slot.seal;
    const bool is_sound = slot.header.opcode.kind() != wire::Kind::kInvalid;
    if (seal.content != RingSeal::Content::kRoute && is_sound) visit(slot.header, seal);
  }
  return position;
}

void trace_packet(std::string_view link, const wire::Header& header, std::size_t size) {
  TORTURE_TRACE("    a {} takes to QP {:#x} opcode {:#04x}, PSN {:#x}, syndrome {:#04x}, {} bytes",
                link, header.dest_qp.value(), header.opcode.value(), header.psn.value(),
                header.syndrome.value(), size);
}

}  // namespace

/// Stands for UDP. A packet is encoded, as it would be for a cable.
class Network::Socket final : public transport::Link {
 public:
  Socket(Network& network, Node& from)
      : Link{{.window_bytes = network.config_.window_bytes}}, network_{network}, from_{from} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    TORTURE_EXPECT(payload_size <= mtu, "a packet of {} bytes is too long for its link",
                   payload_size);
    if (network_.dice_.chance(network_.config_.fullness)) {
      ++tally()["socket: full"];
      network_.accounts_[header.dest_qp].has_met_full_socket = true;
      from_.poke_after(3us);
      return nullptr;
    }
    header_ = header;
    payload_size_ = payload_size;
    frame_.path = path;
    frame_.bytes.resize(wire::packet_size(header.opcode, payload_size));
    return wire::write_headers(header, payload_size, frame_.bytes.data());
  }

  void commit() override {
    trace_packet("socket", header_, payload_size_);
    const Node* addressee = network_.node_at(frame_.path.destination);
    for (Node* to : network_.nodes_) {
      if (addressee == nullptr || to == addressee) network_.launch(*to, frame_);
    }
  }

 private:
  Network& network_;
  Node& from_;
  wire::Header header_;
  std::uint32_t payload_size_ = 0;
  sim::Frame frame_;
};

std::uint32_t Network::add(Node& node) {
  nodes_.push_back(&node);
  return nodes_.size() - 1;
}

Node* Network::owner_of(Qpn qp) const {
  const std::uint32_t index = adapter::block_of(qp) - block_of_node(0);
  return index < nodes_.size() ? nodes_[index] : nullptr;
}

Node* Network::node_at(const Gid& address) const {
  return address.is_multicast() ? nullptr : nodes_.at(address.ipv4() - sim::kFirstAddress);
}

// ---- Sockets and rings ----

std::shared_ptr<transport::Link> Network::make_socket(Node& from) {
  return std::make_shared<Socket>(*this, from);
}

void Network::launch(Node& to, const sim::Frame& frame) {
  Account& account = accounts_[frame.destination_qp()];
  ++account.in_sockets;
  if (to.is_stopped()) account.note_mishap(scheduler_.now());
  const Instant punctual = scheduler_.now() + config_.latency;
  to.handle_at(punctual, [this, &to, &account, punctual, kept = frame] {
    --account.in_sockets;
    if (scheduler_.now() != punctual) account.note_mishap(scheduler_.now());
    to.receive(kept);
  });
}

std::shared_ptr<Ring> Network::make_ring() {
  // Clearing the data area would take longer than the rest of a run.
  const auto& ring =
      rings_.emplace_back(WatchedRing{std::make_unique_for_overwrite<Ring>()}).memory;
  ring->id = rings_.size();
  return ring;
}

void Network::survey_rings() {
  const auto note = [](const wire::Header& header, RingSeal seal) {
    if (header.dest_qp == Node::kNobody) return;
    const bool is_probe = seal.content == RingSeal::Content::kProbe;
    trace_packet(is_probe ? "probe" : "ring", header, seal.payload_size);
    if (is_probe) ++tally()["ring: probed"];
    if (seal.payload_size > wire::kMaxMtu) ++tally()["ring: carried a run"];
    if (seal.cursor != 0) ++tally()["ring: carried a cursor"];
  };
  for (WatchedRing& ring : rings_) {
    ring.surveyed = for_each_packet(*ring.memory, ring.surveyed, note);
  }
}

bool Network::has_packets_for(Qpn qp) {
  bool is_found = accounts_[qp].in_sockets + accounts_[qp].in_taps != 0;
  for (const WatchedRing& ring : rings_) {
    for_each_packet(
        *ring.memory, ring.memory->consumed.load().slot,
        [&](const wire::Header& header, RingSeal) { is_found |= header.dest_qp == qp; });
  }
  return is_found;
}

bool Network::is_empty() const {
  const auto has_packets = [](const auto& entry) {
    return entry.second.in_sockets + entry.second.in_taps != 0;
  };
  const auto is_unread = [](const WatchedRing& ring) {
    return is_published(*ring.memory, ring.memory->consumed.load().slot);
  };
  return std::ranges::none_of(accounts_, has_packets) && std::ranges::none_of(rings_, is_unread);
}

// ---- The account of harm ----

void Network::record_fate(const wire::Header& header, const adapter::PacketFate& fate) {
  Account& account = accounts_[header.dest_qp];
  if (account.in_taps == 0) account.in_taps_since = scheduler_.now();
  ++account.in_taps;
  if (fate.is_dropped) {
    return note_harm(header,
                     fate.is_port_down ? "packet: met a port that was down" : "packet: dropped");
  }
  if (fate.is_corrupted) note_harm(header, "packet: corrupted");
  if (fate.queueing + fate.delay != 0ns) note_harm(header, "packet: delayed");
  if (fate.is_reordered) note_harm(header, "packet: reordered");
  if (fate.is_duplicated) {
    note_harm(header, "packet: duplicated");
    ++account.in_taps;
  }
}

void Network::record_sent(const wire::Path& /*path*/, const wire::Packet& packet,
                          adapter::PacketRemark /*remark*/) {
  Account& account = accounts_[packet.header.dest_qp];
  TORTURE_EXPECT(account.in_taps != 0, "a tap has made up a packet for QP {:#x}",
                 packet.header.dest_qp.value());
  --account.in_taps;
  if (account.in_taps_since != scheduler_.now()) account.note_mishap(scheduler_.now());
}

void Network::note_harm(const wire::Header& header, std::string_view harm) {
  TORTURE_TRACE("    {} (for QP {:#x}, opcode {:#04x}, PSN {:#x})", harm, header.dest_qp.value(),
                header.opcode.value(), header.psn.value());
  ++tally()[harm];
  accounts_[header.dest_qp].note_mishap(scheduler_.now());
  is_faithful_ = false;
}

}  // namespace softhca::torture
