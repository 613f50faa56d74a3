#include "block/write_history.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <random>

#include "block/write_lock.hpp"

namespace softhca::block {
namespace {

using std::chrono::nanoseconds;

constexpr std::string_view kAdmitWriter = "admit a writer";

// Both together fit into an inode of ext4, so they take no block of their own.
constexpr const char* kGenerationAttribute = "user.softhca";
constexpr const char* kMtimeAttribute = "user.softhca.mtime";

/// How far the range reaches ahead. Another program's write within that time of our last unflushed
/// one goes unnoticed, though the server must end in between.
constexpr std::chrono::milliseconds kQuickChange{20};
constexpr std::chrono::seconds kSlowChange{10};

nanoseconds since_1970(const timespec& time) {
  // 64 bits of nanoseconds end in the year 2262, and a file can claim any time.
  constexpr time_t kLimit = 9'000'000'000;
  return std::chrono::seconds{std::clamp(time.tv_sec, -kLimit, kLimit)} + nanoseconds{time.tv_nsec};
}

nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return since_1970(time);
}

nanoseconds mtime_of(int file) {
  struct stat status{};
  fstat(file, &status);
  return since_1970(status.st_mtim);
}

bool store_mtime_range(int file, nanoseconds earliest, nanoseconds latest) {
  std::array<std::uint8_t, 16> value{};
  rtrs::put<std::uint64_t>(value, 0, earliest.count());
  rtrs::put<std::uint64_t>(value, 8, latest.count());
  return fsetxattr(file, kMtimeAttribute, value.data(), value.size(), 0) == 0;
}

bool is_mtime_explained(int file) {
  std::array<std::uint8_t, 16> value{};
  if (fgetxattr(file, kMtimeAttribute, value.data(), value.size()) != std::ssize(value)) {
    return false;
  }
  const nanoseconds mtime = mtime_of(file);
  return mtime >= nanoseconds{rtrs::get<std::uint64_t>(value, 0)} &&
         mtime <= nanoseconds{rtrs::get<std::uint64_t>(value, 8)};
}

bool store_generation(int file, const DiskVersion& version) {
  std::array<std::uint8_t, 16> value{};
  rtrs::put<std::uint64_t>(value, 0, version.generation);
  rtrs::put<std::uint64_t>(value, 8, version.flush_count << 8);
  value[8] = version.is_shared ? 1 : 0;
  return fsetxattr(file, kGenerationAttribute, value.data(), value.size(), 0) == 0;
}

DiskVersion load_version(int file) {
  DiskVersion version = identify(file);
  std::array<std::uint8_t, 16> value{};
  if (fgetxattr(file, kGenerationAttribute, value.data(), value.size()) > 0) {
    version.generation = rtrs::get<std::uint64_t>(value, 0);
    version.is_shared = value[8] != 0;
    version.flush_count = rtrs::get<std::uint64_t>(value, 8) >> 8;
  }
  return version;
}

DiskVersion record_new_writer(int file) {
  DiskVersion version = load_version(file);
  version.is_shared = has_second_writer(file);
  if (!version.is_shared) {
    std::random_device source;
    version.generation = std::uniform_int_distribution<std::uint64_t>{1}(source);
    version.flush_count = 1;
    const nanoseconds mtime = mtime_of(file);
    if (!store_mtime_range(file, mtime, mtime)) return identify(file);
  }
  return store_generation(file, version) ? version : identify(file);
}

}  // namespace

DiskVersion identify(int file) {
  // The number of a device can change with a restart, and says nothing of what is in it. That of an
  // inode is used again at once, but with another time of birth.
  struct statx status{};
  if (statx(file, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &status) != 0 ||
      !S_ISREG(status.stx_mode)) {
    return {};
  }
  const std::uint64_t birth =
      (status.stx_mask & STATX_BTIME) == 0
          ? 0
          : static_cast<std::uint64_t>(status.stx_btime.tv_sec) << 30 | status.stx_btime.tv_nsec;
  constexpr std::uint64_t kOddMultiplier = 0x9e37'79b9'7f4a'7c15;
  return {.file = status.stx_ino * kOddMultiplier + birth};
}

Result<DiskVersion> admit_writer(int file, AccessMode mode, std::uint64_t generation) {
  if (generation == 0) {
    if (const int error = lock_for_writing(file, mode == AccessMode::kMigration)) {
      return system_error(kAdmitWriter, error);
    }
    DiskVersion version;
    update_exclusively(file, [&] { version = record_new_writer(file); });
    return version;
  }

  // A writer whose generation is over must not hold the lock even briefly, lest it turn away the
  // rightful one.
  const DiskVersion before = load_version(file);
  if (before.generation != generation) return system_error(kAdmitWriter, ESTALE);
  if (const int error = lock_for_writing(file, before.is_shared))
    return system_error(kAdmitWriter, error);
  const DiskVersion version = load_version(file);
  if (version.generation == generation && (has_second_writer(file) || is_mtime_explained(file))) {
    return version;
  }
  return system_error(kAdmitWriter, ESTALE);
}

std::uint64_t count_flush(int file, std::uint64_t generation) {
  std::uint64_t count = 0;
  update_exclusively(file, [&] {
    DiskVersion version = load_version(file);
    ++version.flush_count;
    if (version.generation == generation && store_generation(file, version)) {
      count = version.flush_count;
    }
  });
  return count;
}

MtimeRecorder::MtimeRecorder(int file) : file_{file}, mtime_{mtime_of(file)}, earliest_{mtime_} {}

bool MtimeRecorder::explains(const struct stat& status) {
  return explains(since_1970(status.st_mtim));
}

bool MtimeRecorder::explains(nanoseconds mtime) {
  if (mtime == mtime_) return true;
  // A second writer that has left has recorded its times. An earlier time is that of a backup.
  if (!has_second_writer(file_) &&
      (mtime < mtime_ || !load_version(file_).is_shared || !is_mtime_explained(file_))) {
    return false;
  }
  mtime_ = mtime;
  return true;
}

void MtimeRecorder::before_change(bool may_be_slow) {
  const nanoseconds reach = may_be_slow ? nanoseconds{kSlowChange} : kQuickChange;
  const nanoseconds now = read_clock(CLOCK_REALTIME);
  if (now >= earliest_ && now + reach / 2 <= latest_) return;
  // Files get their times from the coarse clock, which lags.
  earliest_ = std::min(earliest_, read_clock(CLOCK_REALTIME_COARSE));
  latest_ = now + reach;
  store_mtime_range(file_, earliest_, latest_);
}

void MtimeRecorder::after_change() {
  mtime_ = mtime_of(file_);
  const nanoseconds now = read_clock(CLOCK_REALTIME);
  if (latest_ < now || latest_ > now + kQuickChange) settle();
}

void MtimeRecorder::settle() {
  if (latest_ == nanoseconds{}) return;
  // A second writer counts on the range that it has stored, so that must stay covered. One that has
  // left by now has made its last change before the time is read.
  const nanoseconds reach = has_second_writer(file_) ? kSlowChange : nanoseconds{};
  explains(mtime_of(file_));
  earliest_ = mtime_;
  latest_ = {};
  store_mtime_range(file_, mtime_, mtime_ + reach);
}

}  // namespace softhca::block
