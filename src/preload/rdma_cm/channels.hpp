// The descriptors of /dev/infiniband/rdma_cm. Each is one event channel.
//
// A descriptor is a datagram socket connected to itself, which holds one byte while events wait.
// So it can be polled and made non-blocking, and has an inode of its own to be recognised by.
#pragma once

#include <sys/types.h>

#include "core/base/bytes.hpp"

namespace softhca::preload {

/// Returns a descriptor or a negated errno.
int open_channel(int flags);

// These two take no lock, and are safe in a signal handler.

/// Costs one load, unless the number is or once was a channel's.
bool is_channel(int descriptor);
bool is_inode_of_channel(int descriptor, mode_t mode, ino_t inode);

/// Runs a command, and returns as write() does. A thread that waits here can be cancelled.
ssize_t write_to_channel(int descriptor, Bytes command);

/// Destroys the channel's ids. The caller then closes the descriptor.
void release_channel(int descriptor);
/// The same, after a call that may have closed or replaced any descriptors. Keeps errno.
void release_closed_channels();

}  // namespace softhca::preload
