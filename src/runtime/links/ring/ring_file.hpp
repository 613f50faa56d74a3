// The shared memory of a ring.
#pragma once

#include <memory>

#include "core/transport/ring/ring.hpp"
#include "runtime/directory/peer_channel.hpp"

namespace softhca::runtime {

/// A new, empty ring, in a file that nobody can resize.
Result<Descriptor> make_ring_file();
/// Refuses a file that could shrink under us.
Result<std::shared_ptr<transport::Ring>> map_ring(const Descriptor& file);
/// Makes a ring, and hands its reading end to the shard of `peer` whose first QP number is
/// `reader`. It may wait for other processes.
Result<std::shared_ptr<transport::Ring>> open_ring(PeerChannel& peer, Qpn reader);

}  // namespace softhca::runtime
