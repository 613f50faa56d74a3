#include "block/write_lock.hpp"

#include <fcntl.h>

#include <cerrno>
#include <initializer_list>

namespace softhca::block {
namespace {

// qemu takes a shared lock on one byte for each thing that it does, and for each that it forbids.
constexpr off_t kReads = 100;
constexpr off_t kWrites = 101;
constexpr off_t kForbidsWriting = 201;
constexpr off_t kForbidsResizing = 203;

// Shared locks cannot be counted, so each writer of ours also has one of these bytes to itself.
constexpr off_t kFirstWriter = 300;
constexpr off_t kSecondWriter = 301;
constexpr off_t kUpdates = 302;

int lock_byte(int file, off_t byte, short type, int command = F_OFD_SETLK) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  if (fcntl(file, command, &range) == 0) return 0;
  return errno == EAGAIN || errno == EACCES ? EPERM : errno;
}

bool is_locked_by_another(int file, off_t byte) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace

int lock_for_writing(int file, bool may_share) {
  // Lock first and look afterwards, so that two who come at once cannot both miss each other.
  if (lock_byte(file, kFirstWriter, F_WRLCK) != 0) {
    if (const int error = lock_byte(file, kSecondWriter, F_WRLCK)) return error;
  }
  for (const off_t byte : {kReads, kWrites, kForbidsWriting, kForbidsResizing}) {
    if (const int error = lock_byte(file, byte, F_RDLCK)) return error;
  }
  if (has_second_writer(file)) return may_share ? 0 : EPERM;
  if (is_locked_by_another(file, kWrites)) return EPERM;
  return is_locked_by_another(file, kForbidsWriting) ? EBUSY : 0;
}

bool has_second_writer(int file) {
  return is_locked_by_another(file, kFirstWriter) || is_locked_by_another(file, kSecondWriter);
}

void update_exclusively(int file, const std::function<void()>& update) {
  while (lock_byte(file, kUpdates, F_WRLCK, F_OFD_SETLKW) == EINTR) {
  }
  update();
  lock_byte(file, kUpdates, F_UNLCK);
}

}  // namespace softhca::block
