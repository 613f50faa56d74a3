#pragma once

#include <sys/stat.h>

#include <atomic>
#include <functional>
#include <mutex>

#include "block/messages.hpp"
#include "block/write_history.hpp"
#include "rtrs/file_descriptor.hpp"

namespace softhca::block {

/// A file or block device that a session has open. Any number of threads may use it at once.
class Disk {
 public:
  using AboutToBlock = std::function<void()>;

  /// `file` is what the request names in `directory`, which must outlive it.
  Disk(int directory, rtrs::FileDescriptor file, const struct stat& status, const Open& request,
       const DiskVersion& version);

  AccessMode mode() const { return mode_; }
  DiskVersion version() const;
  /// Measures the disk afresh, and describes it.
  OpenReply describe();
  std::uint64_t size() const { return size_; }

  /// Returns 0 or an errno. `data` is that of the request. Requests fail with ESTALE once the name
  /// leads elsewhere. A writer's also do once the file has shrunk, and fail with kOtherWriterError
  /// once another program has modified it.
  int execute(const Io& io, rtrs::MutableBytes data, const AboutToBlock& about_to_block);

 private:
  int read(rtrs::MutableBytes data, std::uint64_t offset, const AboutToBlock& about_to_block);
  int write(rtrs::Bytes data, std::uint64_t offset) const;
  int discard(std::uint64_t offset, std::uint32_t length) const;
  int write_zeroes(std::uint64_t offset, std::uint32_t length, bool may_unmap) const;
  int change(const Io& io, rtrs::Bytes data);
  int flush(rtrs::MutableBytes reply = {});
  /// Returns 0 if the disk is as we left it, or an errno. Needs `change_mutex_`, given a recorder.
  int check();

  int directory_;
  std::string path_;
  rtrs::FileDescriptor file_;
  std::pair<dev_t, ino_t> identity_;
  bool is_block_device_;
  AccessMode mode_;
  DiskVersion version_;
  /// Linux's client would never learn that the page cache had been lost with its writes.
  bool is_write_through_;
  /// Present for a writer that has a generation.
  std::optional<MtimeRecorder> mtime_recorder_;
  /// Guards the recorder. File systems let only one buffered write into a file at a time anyway.
  std::mutex change_mutex_;
  std::atomic<int> stale_error_ = 0;
  std::atomic<std::uint64_t> flush_count_;
  std::atomic<std::uint64_t> size_ = 0;
  std::atomic<bool> can_read_without_waiting_ = true;

  std::mutex flush_mutex_;
  /// The kernel reports a failed write-back once and drops the data. A flush that was sent again,
  /// or any later one, must not claim that all is well.
  int flush_error_ = 0;
};

}  // namespace softhca::block
