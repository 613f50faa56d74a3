#pragma once

#include <atomic>
#include <cerrno>

#include "block/extent_map.hpp"
#include "block/settings.hpp"

namespace softhca::block {

/// Whether a request with this result came as far as the open disk.
inline bool reached_disk(int error) {
  return error != ENOTCONN && error != ETIMEDOUT && error != ECANCELED;
}

/// Turns the operations on one disk into RNBD requests.
///
/// Offsets and lengths are multiples of the block size. I/O returns 0 or an errno, which is
/// ENOTCONN if the server does not have the disk open. Any number of threads may do I/O at once.
class DiskClient {
 public:
  /// Connects and opens the disk, or throws an rtrs::Error with the server's reason.
  explicit DiskClient(const MapSettings& settings);

  rtrs::Client& transport() { return client_; }
  const std::string& name() const { return name_; }
  /// The disk as it was when it was first opened.
  const OpenReply& traits() const { return traits_; }

  /// Throws an rtrs::Error. A server of ours refuses with ESTALE a disk that is not `expected`.
  OpenReply open(AccessMode mode, const DiskVersion& expected);
  int close();

  /// Whether a path has connected since the disk was last seen open, so that the session may be
  /// new.
  bool has_reconnected() const { return client_.epoch() != epoch_; }
  /// Reads a block, to see whether the disk is still open.
  int probe();

  int read(rtrs::MutableBytes data, std::uint64_t offset);
  int apply(const Change& change);
  /// Advances the disk's flush count and stores it in `count`, unless that is 0: the disk has none.
  int flush(std::uint64_t& count);

 private:
  /// Sends `whole` in pieces of at most `most` bytes. A read's data goes to `target`.
  int transfer(const Change& whole, std::uint64_t most, rtrs::MutableBytes target = {});

  std::string name_;
  rtrs::Client client_;
  /// The server's number for the disk.
  std::atomic<std::uint32_t> number_ = 0;
  std::atomic<std::uint64_t> epoch_ = 0;
  OpenReply traits_;
};

}  // namespace softhca::block
