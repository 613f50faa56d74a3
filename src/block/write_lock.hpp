// Counts the writers of a disk across processes, with the advisory locks that qemu uses. They
// belong to the open file, and go when it is closed.
#pragma once

#include <functional>

namespace softhca::block {

/// Returns 0 or an errno: EPERM if the disk has too many writers, and EBUSY if a reader, such as
/// `qemu-img convert`, forbids writing. With `may_share`, one other writer of ours is allowed.
int lock_for_writing(int file, bool may_share);

/// Whether a second writer of ours has the disk open.
bool has_second_writer(int file);

/// Runs `update` while the other writer of a migration runs none.
void update_exclusively(int file, const std::function<void()>& update);

}  // namespace softhca::block
