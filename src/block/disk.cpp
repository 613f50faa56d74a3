#include "block/disk.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <cerrno>
#include <vector>

namespace softhca::block {
namespace {

int errno_unless_zero(int result) { return result == 0 ? 0 : errno; }

int deallocate(int file, int mode, std::uint64_t offset, std::uint32_t length) {
  return errno_unless_zero(
      fallocate(file, mode | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), length));
}

/// Whether the file system or device cannot do that, at all or at that alignment.
bool is_unsupported(int error) { return error == EOPNOTSUPP || error == EINVAL; }

/// A device stays the same when its node is made anew.
std::pair<dev_t, ino_t> identity_of(const struct stat& status) {
  if (S_ISBLK(status.st_mode)) return {status.st_rdev, 0};
  return {status.st_dev, status.st_ino};
}

}  // namespace

Disk::Disk(int directory, rtrs::FileDescriptor file, const struct stat& status, const Open& request,
           const DiskVersion& version)
    : directory_{directory},
      path_{"./" + request.name},
      file_{std::move(file)},
      identity_{identity_of(status)},
      is_block_device_{S_ISBLK(status.st_mode)},
      mode_{request.mode},
      version_{version},
      is_write_through_{!request.extension},
      flush_count_{version.flush_count} {
  if (version.generation != 0) mtime_recorder_.emplace(file_.get());
}

DiskVersion Disk::version() const {
  DiskVersion version = version_;
  version.flush_count = flush_count_;
  return version;
}

OpenReply Disk::describe() {
  constexpr std::uint32_t kMostSectorsWithoutData = (1U << 30) / kSectorSize;
  constexpr std::uint16_t kPage = 4096;

  int logical_block_size = kSectorSize;
  if (is_block_device_) ioctl(file_.get(), BLKSSZGET, &logical_block_size);
  const auto block_size = static_cast<std::uint16_t>(std::min<int>(logical_block_size, kPage));
  const std::uint64_t sectors = std::max<off_t>(lseek(file_.get(), 0, SEEK_END), 0) / kSectorSize;
  size_ = sectors * kSectorSize;
  return {.sectors = sectors,
          .max_io_sectors = kMostSectorsWithoutData,
          .max_write_zeroes_sectors = kMostSectorsWithoutData,
          .max_discard_sectors = kMostSectorsWithoutData,
          .discard_granularity = kPage,
          .physical_block_size = kPage,
          .logical_block_size = block_size,
          .max_segments = UINT16_MAX,
          .supports_fua = true,
          .has_write_cache = true};
}

int Disk::execute(const Io& io, rtrs::MutableBytes data, const AboutToBlock& about_to_block) {
  if (io.operation == Operation::kFlush) {
    about_to_block();
    return data.empty() || data.size() == kFlushReplySize ? flush(data) : EINVAL;
  }
  if (io.operation == Operation::kSecureErase || io.operation > Operation::kWriteZeroes) {
    return EOPNOTSUPP;
  }
  const bool has_data = io.operation == Operation::kRead || io.operation == Operation::kWrite;
  const std::uint64_t size = size_;
  if (data.size() != (has_data ? io.length : 0) || io.sector > size / kSectorSize ||
      io.length > size - io.sector * kSectorSize) {
    return EINVAL;
  }
  if (io.operation == Operation::kRead) {
    const int error = read(data, io.sector * kSectorSize, about_to_block);
    // Whoever has the lock makes the same check, and may then take long over a change.
    const std::unique_lock lock{change_mutex_, std::try_to_lock};
    const int stale = lock ? check() : stale_error_.load();
    return stale != 0 ? stale : error;
  }

  if (mode_ == AccessMode::kReadOnly) return EROFS;
  const bool flush_precedes = (io.flags & Io::kFlushFirst) != 0;
  const bool flush_follows = (io.flags & Io::kFua) != 0 || is_write_through_;
  if (!has_data || flush_precedes || flush_follows) about_to_block();
  int error = flush_precedes ? flush() : 0;
  if (error == 0 && io.length > 0) error = change(io, data);
  return error == 0 && flush_follows ? flush() : error;
}

int Disk::change(const Io& io, rtrs::Bytes data) {
  std::unique_lock lock{change_mutex_, std::defer_lock};
  if (mtime_recorder_) lock.lock();
  // A change would hide another program's: it sets the time, and makes a truncated file grow again.
  if (const int error = check()) return error;
  const std::uint64_t offset = io.sector * kSectorSize;
  if (mtime_recorder_) mtime_recorder_->before_change(io.operation != Operation::kWrite);
  int error = 0;
  switch (io.operation) {
    case Operation::kWrite: error = write(data, offset); break;
    case Operation::kDiscard: error = discard(offset, io.length); break;
    default: error = write_zeroes(offset, io.length, (io.flags & Io::kNoUnmap) == 0);
  }
  if (mtime_recorder_) mtime_recorder_->after_change();
  return error;
}

int Disk::check() {
  if (stale_error_ != 0) return stale_error_;
  // Asking by name gives the identity, the size and the time in one system call.
  struct stat status{};
  if (fstatat(directory_, path_.c_str(), &status, 0) != 0) {
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? stale_error_ = ESTALE : errno;
  }
  if (identity_of(status) != identity_) return stale_error_ = ESTALE;
  if (mode_ == AccessMode::kReadOnly) return 0;
  if (!is_block_device_ && status.st_size < static_cast<off_t>(size_)) return stale_error_ = ESTALE;
  if (!mtime_recorder_ || mtime_recorder_->explains(status)) return 0;
  return stale_error_ = kOtherWriterError;
}

int Disk::read(rtrs::MutableBytes data, std::uint64_t offset, const AboutToBlock& about_to_block) {
  // What is in the page cache is read on the spot. A file system that cannot tell, such as tmpfs,
  // is taken to be quick.
  int flags = can_read_without_waiting_ ? RWF_NOWAIT : 0;
  while (!data.empty()) {
    const iovec buffer{data.data(), data.size()};
    const ssize_t count = preadv2(file_.get(), &buffer, 1, static_cast<off_t>(offset), flags);
    if (count > 0) {
      data = data.subspan(count);
      offset += count;
    } else if (flags == 0) {
      return count == 0 ? EIO : errno;  // At 0 the file has shrunk.
    } else {
      if (count < 0 && errno == EOPNOTSUPP) can_read_without_waiting_ = false;
      about_to_block();
      flags = 0;
    }
  }
  return 0;
}

int Disk::write(rtrs::Bytes data, std::uint64_t offset) const {
  while (!data.empty()) {
    const ssize_t count = pwrite(file_.get(), data.data(), data.size(), static_cast<off_t>(offset));
    if (count <= 0) return count == 0 ? EIO : errno;
    data = data.subspan(count);
    offset += count;
  }
  return 0;
}

int Disk::discard(std::uint64_t offset, std::uint32_t length) const {
  const std::uint64_t range[] = {offset, length};
  const int error = is_block_device_
                        ? errno_unless_zero(ioctl(file_.get(), BLKDISCARD, range))
                        : deallocate(file_.get(), FALLOC_FL_PUNCH_HOLE, offset, length);
  return is_unsupported(error) ? 0 : error;  // A discard is only advice.
}

int Disk::write_zeroes(std::uint64_t offset, std::uint32_t length, bool may_unmap) const {
  int error = EOPNOTSUPP;
  if (may_unmap) error = deallocate(file_.get(), FALLOC_FL_PUNCH_HOLE, offset, length);
  if (is_unsupported(error)) error = deallocate(file_.get(), FALLOC_FL_ZERO_RANGE, offset, length);
  if (!is_unsupported(error)) return error;

  const std::vector<std::uint8_t> zeroes(std::min(length, 1U << 20));
  for (std::uint64_t done = 0; done < length; done += zeroes.size()) {
    const std::size_t count = std::min<std::uint64_t>(zeroes.size(), length - done);
    if (const int failure = write(std::span{zeroes}.first(count), offset + done)) return failure;
  }
  return 0;
}

int Disk::flush(rtrs::MutableBytes reply) {
  if (mode_ == AccessMode::kReadOnly) return reply.empty() ? 0 : EINVAL;
  // One at a time, since only one of two that overlap would be told of a failure.
  const std::lock_guard flushing{flush_mutex_};
  const std::uint64_t count =
      reply.empty() || !mtime_recorder_ ? 0 : count_flush(file_.get(), version_.generation);
  if (flush_error_ == 0) {
    flush_error_ = errno_unless_zero(count != 0 ? fsync(file_.get()) : fdatasync(file_.get()));
  }
  if (flush_error_ == 0 && count != 0) flush_count_ = count;
  if (!reply.empty()) rtrs::put<std::uint64_t>(reply, 0, flush_count_);

  const std::lock_guard changing{change_mutex_};
  if (mtime_recorder_) mtime_recorder_->settle();
  if (is_block_device_ && lseek(file_.get(), 0, SEEK_END) < static_cast<off_t>(size_)) {
    stale_error_ = ESTALE;
  }
  const int stale = check();
  return stale != 0 ? stale : flush_error_;
}

}  // namespace softhca::block
