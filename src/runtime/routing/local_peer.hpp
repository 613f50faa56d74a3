#pragma once

#include "core/transport/ring/ring_peer.hpp"
#include "runtime/directory/directory.hpp"
#include "runtime/links/ring/waiter_socket.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::runtime {

inline transport::PeerId id_of(const PeerChannel& channel) {
  return transport::PeerId{reinterpret_cast<std::uintptr_t>(&channel)};
}

/// A process on this host at the far end of a link. Unlike a remote one, it can be looked at.
class LocalPeer final : public transport::RingPeer {
 public:
  LocalPeer(Directory::Channel channel, Log& log) : channel_{std::move(channel)}, log_{&log} {}

  transport::PeerId id() const override { return id_of(*channel_); }
  void ring_doorbell() const override { channel_->ring_doorbell(); }
  bool wake_waiter(transport::Doorbell waiter) const override { return WaiterSocket::ring(waiter); }
  bool is_gone() const override { return channel_->is_gone(); }
  std::optional<Instant> seen_running_at() const override;
  bool has_unread_messages() const override { return channel_->has_unread_frames(); }
  transport::PeerState state() const override;

 private:
  /// Returns whether the last look at the process is recent. If not, it has another taken.
  bool is_look_recent() const;
  bool is_behind() const;

  Directory::Channel channel_;
  Log* log_;
};

}  // namespace softhca::runtime
