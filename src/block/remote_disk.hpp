#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "block/disk_client.hpp"

namespace softhca::block {

/// A disk on an RNBD server. When the server has lost the session, it opens the disk again and
/// restores the changes that were not flushed. If it is no longer the same disk, it stops.
///
/// Any number of threads may use it at once, but changes that overlap must not run at the same
/// time. Offsets and lengths are multiples of block_size(). I/O returns 0 or an errno, which is
/// ESTALE once it has stopped.
class RemoteDisk {
 public:
  /// Connects and opens the disk, or throws an rtrs::Error with the server's reason. `on_stop` is
  /// told why it has stopped.
  RemoteDisk(const MapSettings& settings, rtrs::Log on_stop);
  ~RemoteDisk() { close(); }

  /// Opens a disk that is read-only for writing, or throws an rtrs::Error.
  void become_writer(AccessMode mode);
  /// Flushes and tells the server, if it can be reached, and fails all I/O from now on. The first
  /// call returns false if changes remain unflushed.
  bool close();

  rtrs::Client& transport() { return client_.transport(); }
  AccessMode mode() const { return mode_; }
  /// Empty unless it has stopped.
  std::string stop_reason() const;
  std::uint64_t size() const { return client_.traits().size(); }
  std::uint32_t block_size() const { return client_.traits().logical_block_size; }
  bool can_discard() const { return client_.traits().max_discard_sectors * 512ULL >= block_size(); }
  bool can_write_zeroes() const {
    return client_.traits().max_write_zeroes_sectors * 512ULL >= block_size();
  }

  int read(rtrs::MutableBytes data, std::uint64_t offset);
  int apply(Change change);
  int flush();

 private:
  /// Runs `requests`, and runs them again after a lost session has been restored.
  template <typename Requests>
  int while_open(Requests requests);
  /// Keeps what is unflushed within its limit, or returns the error of the flush.
  int make_room();
  int send_flush();
  /// Returns the error that the change ends with.
  int remember(const Change& change, int error);
  bool has_unflushed();
  void stop(const std::string& reason);
  void keep_open();

  /// Does nothing but return its result if another attempt has ended since `attempts_` had that
  /// value.
  int reopen(std::uint64_t attempts);
  // These need `gate_` exclusively, and throw an rtrs::Error. ESTALE means that the mapping must
  // stop.
  void restore(AccessMode mode);
  OpenReply open_same_disk(AccessMode mode);
  void require_same_disk(const OpenReply& found) const;
  void require_content(const ExtentMap& expected, const char* otherwise);
  void take_sample();

  rtrs::Log log_;
  rtrs::Log on_stop_;
  DiskClient client_;

  /// I/O shares it, and opening the disk again has it alone. So no request can reach a new session
  /// before the disk has been checked and restored.
  std::shared_mutex gate_;
  std::atomic<AccessMode> mode_;
  DiskVersion version_;
  /// The highest that the server has told us. It changes under `extents_mutex_`, or with the
  /// version.
  std::atomic<std::uint64_t> flush_count_;
  std::atomic<bool> is_open_ = true;
  std::atomic<std::uint64_t> attempts_ = 0;
  int reopen_error_ = 0;

  std::mutex extents_mutex_;
  ExtentMap unflushed_;
  /// The start of the disk, by which it is recognised on a server that keeps no generation.
  ExtentMap sample_;
  std::uint64_t sample_size_ = 0;
  /// A server may report a failed flush only once, though the data is gone.
  int flush_error_ = 0;

  mutable std::mutex keeper_mutex_;
  std::condition_variable keeper_changed_;
  std::atomic<bool> has_stopped_ = false;
  std::string stop_reason_;
  std::atomic<bool> is_closing_ = false;
  bool is_closed_ = false;
  std::thread keeper_;
  /// Under `extents_mutex_`. It comes last, since destroying it waits for a thread that uses the
  /// rest.
  std::shared_future<int> own_flush_;
};

}  // namespace softhca::block
