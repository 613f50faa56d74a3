#pragma once

#include <string>

#include "core/transport/link.hpp"
#include "runtime/directory/directory.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::runtime {

/// A process on this host at the far end of a link. Unlike a remote one, it can be looked at.
class LocalPeer {
 public:
  LocalPeer(std::shared_ptr<Peer> peer, Log& log) : peer_{std::move(peer)}, log_{&log} {}

  const Peer& operator*() const { return *peer_; }
  const Peer* operator->() const { return peer_.get(); }

  /// What to make of its silence.
  transport::PeerState state() const {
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
