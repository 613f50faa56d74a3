#include "torture/network.hpp"

#include "torture/node.hpp"

namespace softhca::torture {

/// What both kinds of link share: a packet is encoded, as it would be for a cable.
class Network::Wire : public transport::Link {
 public:
  Wire(Network& network, Node& from, const Limits& limits)
      : Link{limits}, network_{network}, from_{from} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    TORTURE_EXPECT(payload_size <= std::max(mtu, limits().run_bytes),
                   "a packet of {} bytes is too long for its link", payload_size);
    if (!has_room()) {
      ++tally()["link: full"];
      network_.has_been_full_ = true;
      return nullptr;
    }
    frame_.path = path;
    frame_.run_mtu = limits().run_bytes != 0 ? mtu : 0;
    frame_.bytes.resize(wire::packet_size(header.opcode, payload_size));
    std::uint8_t* payload = wire::write_headers(header, payload_size, frame_.bytes.data());
    packet_ = {header, {payload, payload_size}};
    return payload;
  }

 protected:
  virtual bool has_room() = 0;

  Network& network_;
  Node& from_;
  sim::Frame frame_;
  wire::Packet packet_;
};

class Network::Ring final : public Wire, public std::enable_shared_from_this<Ring> {
 public:
  Ring(Network& network, Node& from, Node& to)
      : Wire{network, from, {.run_bytes = network.config_.run_bytes}}, to_{to} {}

  void commit() override {
    ++unread_;
    network_.launch(to_, frame_, 0ns, [ring = shared_from_this()] {
      if (ring->unread_-- == ring->network_.config_.ring_slots) ring->from_.poke_after(1us);
    });
  }

  transport::PeerState peer_state() override {
    return to_.is_stopped() ? transport::PeerState::kBehind : transport::PeerState::kUnknown;
  }

 private:
  bool has_room() override { return unread_ < network_.config_.ring_slots; }

  Node& to_;
  std::uint32_t unread_ = 0;
};

class Network::Socket final : public Wire {
 public:
  Socket(Network& network, Node& from)
      : Wire{network, from, {.window_bytes = network.config_.window_bytes}} {}

  void commit() override { network_.send_through_faults(from_, frame_, packet_); }

 private:
  bool has_room() override {
    if (!network_.dice_.chance(network_.config_.fullness)) return true;
    from_.poke_after(3us);
    return false;
  }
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

std::shared_ptr<transport::Link> Network::make_link(Node& from, const Gid& to) {
  Node* far = node_at(to);
  if (far != nullptr && from.has_ring_to(*far)) return std::make_shared<Ring>(*this, from, *far);
  return std::make_shared<Socket>(*this, from);
}

void Network::send_through_faults(Node& from, sim::Frame& frame, const wire::Packet& packet) {
  const adapter::PacketFate fate = from.faults().judge_packet(
      adapter::Traffic::of_packet(frame.path.destination, packet.header, packet.payload),
      frame.bytes.size(), scheduler_.now());
  if (from.is_port_down()) return note_harm(frame, "packet: met a port that was down");
  if (fate.is_dropped) return note_harm(frame, "packet: dropped");
  if (fate.is_corrupted) return note_harm(frame, "packet: corrupted");
  if (fate.is_marked) frame.path.set_ecn(wire::Ecn::kMarked);

  Duration delay = fate.queueing + fate.delay;
  if (delay != 0ns) note_harm(frame, "packet: delayed");
  if (fate.is_reordered) {
    note_harm(frame, "packet: reordered");
    delay += dice_.up_to(config_.lateness);
  }
  if (fate.is_duplicated) note_harm(frame, "packet: duplicated");

  const Node* addressee = node_at(frame.path.destination);
  for (Node* to : nodes_) {
    if (addressee != nullptr && to != addressee) continue;
    launch(*to, frame, delay, nullptr);
    if (fate.is_duplicated) launch(*to, frame, delay + dice_.up_to(config_.lateness), nullptr);
  }
}

void Network::launch(Node& to, const sim::Frame& frame, Duration delay,
                     std::function<void()> on_read) {
  Account& account = accounts_[frame.destination_qp()];
  ++account.under_way;
  ++under_way_;
  if (to.is_stopped()) account.note_mishap(scheduler_.now());
  const Instant punctual = scheduler_.now() + config_.latency;
  to.handle_at(punctual + delay, [=, this, &to, &account, on_read = std::move(on_read)] {
    --account.under_way;
    --under_way_;
    if (scheduler_.now() != punctual) account.note_mishap(scheduler_.now());
    if (to.is_port_down()) {
      note_harm(frame, "packet: met a port that was down");
    } else {
      to.receive(frame);
    }
    if (on_read) on_read();
  });
}

void Network::note_harm(const sim::Frame& frame, std::string_view harm) {
  TORTURE_TRACE("    {} (for QP {:#x}, opcode {:#04x}, PSN {:#x})", harm,
                frame.destination_qp().value(), frame.opcode().value(), frame.psn().value());
  ++tally()[harm];
  accounts_[frame.destination_qp()].note_mishap(scheduler_.now());
  is_faithful_ = false;
}

}  // namespace softhca::torture
