#pragma once

#include <string>

#include "core/ring/ring_peer.hpp"
#include "runtime/directory/directory.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::runtime {

/// A process on this host at the far end of a link. Unlike a remote one, it can be looked at.
class LocalPeer final : public transport::RingPeer {
 public:
  LocalPeer(std::shared_ptr<Peer> peer, Log& log) : peer_{std::move(peer)}, log_{&log} {}

  static transport::PeerId id_of(const Peer& peer) {
    return transport::PeerId{reinterpret_cast<std::uintptr_t>(&peer)};
  }
  /// Returns 0 or an errno.
  int send_ring(adapter::ShardIndex shard, const Descriptor& file) const {
    return peer_->try_send(Topic::kRing, bytes_of(shard), {}, {&file, 1});
  }

  transport::PeerId id() const override { return id_of(*peer_); }
  void ring_doorbell() const override { peer_->send(Topic::kDoorbell); }
  bool is_gone() const override { return peer_->is_gone(); }
  bool is_stopped() const override { return peer_->is_stopped(); }
  bool has_unread_messages() const override { return peer_->has_unread_messages(); }
  transport::PeerState state() const override {
    if (peer_->is_gone()) return transport::PeerState::kGone;
    if (!peer_->is_stopped()) {
      return peer_->is_behind() ? transport::PeerState::kBehind : transport::PeerState::kUnknown;
    }
    log_->notice("process " + std::to_string(peer_->process()) +
                 " is stopped; requests to it will wait, not time out");
    return transport::PeerState::kBehind;
  }

 private:
  std::shared_ptr<Peer> peer_;
  Log* log_;
};

}  // namespace softhca::runtime
