#pragma once

#include <sys/stat.h>

#include <atomic>
#include <functional>
#include <mutex>

#include "block/messages.hpp"
#include "rtrs/file_descriptor.hpp"

namespace softhca::block {

/// A file or block device that a session has open. Any number of threads may use it at once.
class Disk {
 public:
  using AboutToBlock = std::function<void()>;

  Disk(rtrs::FileDescriptor file, const struct stat& status, AccessMode mode);

  AccessMode mode() const { return mode_; }
  /// Measures the disk afresh, and describes it.
  OpenReply describe();
  std::uint64_t size() const { return size_; }

  /// Returns 0 or an errno. `data` is that of the request.
  int execute(const Io& io, rtrs::MutableBytes data, const AboutToBlock& about_to_block);

 private:
  int read(rtrs::MutableBytes data, std::uint64_t offset, const AboutToBlock& about_to_block);
  int write(rtrs::Bytes data, std::uint64_t offset) const;
  int discard(std::uint64_t offset, std::uint32_t length) const;
  int write_zeroes(std::uint64_t offset, std::uint32_t length, bool may_unmap) const;
  int change(const Io& io, rtrs::Bytes data) const;
  int flush();

  rtrs::FileDescriptor file_;
  bool is_block_device_;
  AccessMode mode_;
  std::atomic<std::uint64_t> size_ = 0;
  std::atomic<bool> can_read_without_waiting_ = true;

  std::mutex flush_mutex_;
  /// The kernel reports a failed write-back once and drops the data. A flush that was sent again,
  /// or any later one, must not claim that all is well.
  int flush_error_ = 0;
};

}  // namespace softhca::block
