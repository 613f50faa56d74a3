#include "runtime/observe/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "core/memory/guarded_copy.hpp"
#include "os/fault_guard.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {
namespace {

/// Locks the second byte, if the kernel has such locks. flock() comes second because NFS and SMB
/// make it a lock on every byte, which the other writers' marks of presence would keep out.
long set_writing_lock(const Descriptor& file, bool is_wanted, bool may_wait) {
  const struct flock turn{
      .l_type = static_cast<short>(is_wanted ? F_WRLCK : F_UNLCK), .l_start = 1, .l_len = 1};
  const long result =
      raw_call_through_signals(SYS_fcntl, file.get(), may_wait ? F_OFD_SETLKW : F_OFD_SETLK, &turn);
  if (result != -EINVAL) return result;
  return raw_call_through_signals(SYS_flock, file.get(),
                                  (is_wanted ? LOCK_EX : LOCK_UN) | (may_wait ? 0 : LOCK_NB));
}

}  // namespace

Result<SharedFile> SharedFile::open(const std::string& path) {
  const OpeningGuard guard;
  const long opened =
      raw_call(SYS_openat, AT_FDCWD, path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (opened < 0) return refuse(static_cast<int>(-opened), refusal::SystemError{"open it"});
  SharedFile shared{Descriptor{static_cast<int>(opened)}};
  struct stat status{};
  if (raw_call(SYS_fstat, shared.file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return unsupported("recording in anything but a regular file");
  }
  return shared;
}

Result<> SharedFile::join(Opening opening, Bytes initial, std::size_t fixed_size) const {
  const std::scoped_lock turn{*this};
  // Every writer holds a shared lock on the first byte.
  struct flock presence{.l_type = F_WRLCK, .l_len = 1};
  if (opening == Opening::kStartAfresh && fcntl(file_.get(), F_OFD_SETLK, &presence) == 0 &&
      ftruncate(file_.get(), 0) != 0) {
    return system_error("empty it");
  }
  presence.l_type = F_RDLCK;
  fcntl(file_.get(), F_OFD_SETLK, &presence);

  std::vector<std::uint8_t> found(fixed_size);
  if (read_at(found, 0) == 0) {
    if (initial.size() > largest_size_) return refuse(EFBIG, refusal::SystemError{"write to it"});
    if (!write_at(initial, 0)) return refuse(ENOSPC, refusal::SystemError{"write to it"});
  } else if (!std::ranges::equal(found, initial.first(fixed_size))) {
    return unsupported("adding to a file that holds something else");
  }
  return {};
}

void SharedFile::lock() const { set_writing_lock(file_, true, true); }

bool SharedFile::try_lock() const {
  const long result = set_writing_lock(file_, true, false);
  return result != -EAGAIN && result != -EACCES;
}

void SharedFile::unlock() const { set_writing_lock(file_, false, true); }

std::uint64_t SharedFile::size() const {
  return std::max(raw_call(SYS_lseek, file_.get(), 0, SEEK_END), 0L);
}

std::size_t SharedFile::read_at(MutableBytes bytes, std::uint64_t offset) const {
  return std::max(raw_call(SYS_pread64, file_.get(), bytes.data(), bytes.size(), offset), 0L);
}

bool SharedFile::write_at(Bytes bytes, std::uint64_t offset) const {
  return offset + bytes.size() <= largest_size_ &&
         raw_call(SYS_pwrite64, file_.get(), bytes.data(), bytes.size(), offset) ==
             static_cast<long>(bytes.size());
}

void SharedFile::truncate(std::uint64_t size) const { raw_call(SYS_ftruncate, file_.get(), size); }

bool SharedFile::store(std::span<const Word> words) const {
  const std::uint64_t base = words.front().offset - words.front().offset % getpagesize();
  const std::uint64_t length = words.back().offset + sizeof(Word::value) - base;
  const long mapped =
      raw_call(SYS_mmap, nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), base);
  if (mapped < 0) {
    return std::ranges::all_of(
        words, [&](const Word& word) { return write_at(bytes_of(word.value), word.offset); });
  }
  // Someone may truncate the file under us, so the stores are guarded.
  install_fault_guard();
  guard_this_thread();
  const auto place_of = [&](const Word& word) {
    return reinterpret_cast<void*>(mapped + (word.offset - base));
  };
  // The first round changes nothing. It takes the page faults, which are slow.
  bool is_stored = true;
  for (const Word& word : words) {
    std::uint32_t present = 0;
    is_stored = is_stored && guarded_copy(&present, place_of(word), sizeof present) &&
                guarded_copy(place_of(word), &present, sizeof present);
  }
  for (const Word& word : words) {
    is_stored = is_stored && guarded_copy(place_of(word), &word.value, sizeof word.value);
  }
  raw_call(SYS_munmap, mapped, length);
  return is_stored;
}

}  // namespace softhca::runtime
