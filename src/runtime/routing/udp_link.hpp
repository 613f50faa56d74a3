#pragma once

#include "core/transport/link.hpp"
#include "os/clock.hpp"
#include "runtime/links/udp/udp_receiver.hpp"
#include "runtime/links/udp/udp_sender.hpp"
#include "runtime/routing/local_peer.hpp"

namespace softhca::runtime {

/// Standard RoCEv2 to one socket: that of some blocks of QP numbers at one address.
class UdpLink final : public transport::Link {
 public:
  /// `peer` is given if the process is on this host.
  UdpLink(UdpSender& sender, const UdpReceiver& receiver, std::uint32_t window_bytes,
          std::optional<LocalPeer> peer)
      : Link{{.window_bytes = window_bytes}},
        sender_{sender},
        receiver_{receiver},
        peer_{std::move(peer)} {
    set_copier(&sender.copier());
  }

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t /*mtu*/) override {
    return sender_.begin(path, header, payload_size);
  }
  void commit() override { sender_.commit(); }
  void commit_damaged() override { sender_.commit_damaged(); }

  transport::PeerState peer_state() override {
    return peer_ ? peer_->state() : transport::PeerState::kUnknown;
  }
  transport::LinkLoad load() override {
    const Instant time = now();
    const BacklogSample sample = receiver_.sample_backlog();
    own_backlog_.update(sample, time);
    return peer_load_->link_load(own_backlog_, sample.drops);
  }

  bool leads_to(transport::PeerId peer) const { return peer_ && peer_->id() == peer; }
  const std::shared_ptr<PeerLoad>& peer_load() const { return peer_load_; }

 private:
  UdpSender& sender_;
  const UdpReceiver& receiver_;
  std::optional<LocalPeer> peer_;
  BacklogMeter own_backlog_;
  std::shared_ptr<PeerLoad> peer_load_ = std::make_shared<PeerLoad>();
};

}  // namespace softhca::runtime
