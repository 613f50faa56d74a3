#pragma once

#include "core/transport/link.hpp"
#include "runtime/links/udp/udp_sender.hpp"
#include "runtime/routing/local_peer.hpp"

namespace softhca::runtime {

/// Standard RoCEv2 to one block of QP numbers at one address, which is to say to one socket.
class UdpLink final : public transport::Link {
 public:
  /// `peer` is given if the process is on this host.
  UdpLink(UdpSender& sender, std::uint32_t window_bytes, std::optional<LocalPeer> peer)
      : Link{{.window_bytes = window_bytes}}, sender_{sender}, peer_{std::move(peer)} {}

  std::uint8_t* begin(const wire::Path& path, const wire::Header& header,
                      std::uint32_t payload_size, std::uint32_t /*mtu*/) override {
    return sender_.begin(path, header, payload_size);
  }
  void commit() override { sender_.commit(); }
  void commit_damaged() override { sender_.commit_damaged(); }

  transport::PeerState peer_state() override {
    return peer_ ? peer_->state() : transport::PeerState::kUnknown;
  }

  bool leads_to(transport::PeerId peer) const { return peer_ && peer_->id() == peer; }

 private:
  UdpSender& sender_;
  std::optional<LocalPeer> peer_;
};

}  // namespace softhca::runtime
