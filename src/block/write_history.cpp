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
  std::array<std::uint8_t, 9> value{};
  rtrs::put<std::uint64_t>(value, 0, version.generation);
  value[8] = version.is_shared ? 1 : 0;
  return fsetxattr(file, kGenerationAttribute, value.data(), value.size(), 0) == 0;
}

DiskVersion load_version(int file) {
  DiskVersion version = identify(file);
  std::array<std::uint8_t, 9> value{};
  if (fgetxattr(file, kGenerationAttribute, value.data(), value.size()) == std::ssize(value)) {
    version.generation = rtrs::get<std::uint64_t>(value, 0);
    version.is_shared = value[8] != 0;
  }
  return version;
}

Result<DiskVersion> admit_new_writer(int file, AccessMode mode) {
  if (const int error = lock_for_writing(file, mode == AccessMode::kMigration)) {
    return system_error(kAdmitWriter, error);
  }
  DiskVersion version = load_version(file);
  version.is_shared = has_second_writer(file);
  if (!version.is_shared) {
    std::random_device source;
    version.generation = std::uniform_int_distribution<std::uint64_t>{1}(source);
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
  if (generation == 0) return admit_new_writer(file, mode);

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

MtimeRecorder::MtimeRecorder(int file) : file_{file}, earliest_{mtime_of(file)} {}

void MtimeRecorder::before_change(bool may_be_slow) {
  const std::lock_guard lock{mutex_};
  // A change may have to wait for one that is running already.
  const nanoseconds reach = ++running_ > 1 || may_be_slow ? nanoseconds{kSlowChange} : kQuickChange;
  const nanoseconds now = read_clock(CLOCK_REALTIME);
  if (now >= earliest_ && now + reach / 2 <= latest_) return;
  // Files get their times from the coarse clock, which lags.
  earliest_ = std::min(earliest_, read_clock(CLOCK_REALTIME_COARSE));
  latest_ = now + reach;
  store_mtime_range(file_, earliest_, latest_);
}

void MtimeRecorder::after_change() {
  const std::lock_guard lock{mutex_};
  --running_;
  const nanoseconds now = read_clock(CLOCK_REALTIME);
  if (latest_ < now || latest_ > now + kQuickChange) settle_locked();
}

void MtimeRecorder::settle() {
  const std::lock_guard lock{mutex_};
  settle_locked();
}

void MtimeRecorder::settle_locked() {
  if (running_ > 0 || latest_ == nanoseconds{}) return;
  earliest_ = mtime_of(file_);
  latest_ = {};
  // A second writer counts on the range that it has stored, so that must stay covered.
  const nanoseconds latest = has_second_writer(file_) ? earliest_ + kSlowChange : earliest_;
  store_mtime_range(file_, earliest_, latest);
}

}  // namespace softhca::block
