#include "sim/network/host.hpp"

#include <algorithm>

namespace softhca::sim {
namespace {

std::size_t largest_packet(const transport::Link::Limits& limits) {
  return wire::kMaxHeaderSize + std::max(limits.run_bytes, wire::kMaxMtu);
}

}  // namespace

class Host::Port final : public transport::Link {
 public:
  Port(Host& host, const Limits& limits)
      : Link{limits}, host_{host}, outgoing_(largest_packet(limits)) {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t mtu) override {
    if (!host_.network_->has_room_for(header.opcode)) return nullptr;
    frame_.path = path;
    frame_.size = wire::packet_size(header.opcode, payload_size);
    frame_.run_mtu = limits().run_bytes != 0 ? mtu : 0;
    return wire::write_headers(header, payload_size, outgoing_.data());
  }

  void commit() override {
    const wire::Opcode opcode{outgoing_[0]};
    frame_.is_control = is_control(opcode);
    const bool is_whole = host_.carries_data_ || frame_.is_control;
    auto frame = std::make_unique<Frame>(frame_);
    frame->bytes.assign(outgoing_.data(),
                        outgoing_.data() + (is_whole ? frame_.size : opcode.header_size()));
    host_.network_->accept(std::move(frame));
  }

  transport::PeerState peer_state() override { return peer_state_; }
  void set_peer_state(transport::PeerState state) { peer_state_ = state; }

 private:
  Host& host_;
  std::vector<std::uint8_t> outgoing_;
  Frame frame_;
  transport::PeerState peer_state_ = transport::PeerState::kUnknown;
};

Host::Host(Scheduler& scheduler, transport::KeyTable& keys, std::uint32_t index,
           const Config& config)
    : scheduler_{scheduler},
      index_{index},
      carries_data_{config.carries_data},
      port_{std::make_shared<Port>(*this, config.limits)},
      congestion_{config.congestion},
      shard_{*this, keys},
      deadline_{scheduler, [this] { poke(); }},
      incoming_(largest_packet(config.limits)) {}

void Host::accept(FramePtr frame) {
  std::ranges::copy(frame->bytes, incoming_.begin());
  transport::Arrival arrival{.path = &frame->path, .run_mtu = frame->run_mtu};
  if (wire::parse({incoming_.data(), frame->size}, arrival)) act([&] { shard_.deliver(arrival); });
}

void Host::settle() {
  shard_.send_acknowledgements();
  if (shard_.is_blocked()) shard_.resume_blocked();
  while (shard_.deadline() <= scheduler_.now()) shard_.advance(scheduler_.now());
  deadline_.ring_by(shard_.deadline());
}

void Host::set_peer_state(transport::PeerState state) { port_->set_peer_state(state); }

std::shared_ptr<transport::Link> Host::link_to(const wire::Path& /*path*/, Qpn /*destination*/) {
  return port_;
}

}  // namespace softhca::sim
