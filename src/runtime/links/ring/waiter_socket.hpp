#pragma once

#include "core/transport/ring/doorbell.hpp"
#include "os/descriptor.hpp"

namespace softhca::runtime {

/// The doorbell of a thread that waits for an event: a datagram socket, whose name and password are
/// the halves of a random number. Peers read that in their rings, and so need no descriptor for it.
class WaiterSocket {
 public:
  /// A process has a few, which its threads take in turn. Null if none can be made.
  static const WaiterSocket* take_next();
  /// Rings that of any process of the host. Never waits, and returns false if it could not.
  static bool ring(transport::Doorbell doorbell);

  transport::Doorbell doorbell() const { return doorbell_; }
  /// Readable once it has been rung.
  int descriptor() const { return socket_.get(); }
  void acknowledge() const;

 private:
  transport::Doorbell doorbell_{};
  Descriptor socket_;
};

}  // namespace softhca::runtime
