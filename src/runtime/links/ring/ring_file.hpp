// The shared memory of a ring.
#pragma once

#include <memory>

#include "core/ring/ring.hpp"
#include "runtime/directory/local_peer.hpp"

namespace softhca::runtime {

/// A new, empty ring, in a file that nobody can resize.
Result<Descriptor> make_ring_file();
/// Refuses a file that could shrink under us.
Result<std::shared_ptr<transport::Ring>> map_ring(const Descriptor& file);
/// Makes a ring, and hands its reading end to a shard of `peer`.
Result<std::shared_ptr<transport::Ring>> open_ring(const LocalPeer& peer,
                                                   adapter::ShardIndex shard);

}  // namespace softhca::runtime
