// What a server needs to tell a returning writer whether anyone else has had its file. It is kept
// in two extended attributes, so it outlives the server and leaves the image's bytes alone.
//
// One holds a generation, which every new writer of ours replaces, and its count of flushes. The
// other holds the range of modification times that this generation's writes explain, which exposes
// all other programs.
#pragma once

#include <sys/stat.h>

#include <chrono>

#include "block/messages.hpp"
#include "core/errors/refusal.hpp"

namespace softhca::block {

/// With generation 0, as a reader is told it.
DiskVersion identify(int file);

/// Locks `file` for a writer. One that returns gives the `generation` it had, and a new one gives
/// 0. Fails with the errors of lock_for_writing(), or with ESTALE if that generation is over.
Result<DiskVersion> admit_writer(int file, AccessMode mode, std::uint64_t generation);

/// Advances the flush count of a generation and returns it, or 0 if that cannot be done. Only fsync
/// makes it durable.
std::uint64_t count_flush(int file, std::uint64_t generation);

/// Keeps a file's recorded range of modification times ahead of the changes that a writer makes.
/// Recording each change afterwards would cost more, and miss the last one when the server is
/// killed. Calls and changes must go one at a time, so that each modification time has one cause.
class MtimeRecorder {
 public:
  /// `file` must outlive it.
  explicit MtimeRecorder(int file);
  ~MtimeRecorder() { settle(); }

  /// Whether the file's present `status` is our work, or that of the other writer of a migration.
  bool explains(const struct stat& status);
  void before_change(bool may_be_slow);
  void after_change();
  /// Narrows the range to the last time that was explained.
  void settle();

 private:
  bool explains(std::chrono::nanoseconds mtime);

  int file_;
  std::chrono::nanoseconds mtime_;
  std::chrono::nanoseconds earliest_;
  /// Zero while the range is settled.
  std::chrono::nanoseconds latest_{};
};

}  // namespace softhca::block
