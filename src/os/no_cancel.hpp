#pragma once

#include <pthread.h>

#include <cerrno>

namespace softhca {

/// For system calls made on one of the program's threads while we hold a lock: keeps
/// pthread_cancel from acting inside them, and keeps the program's errno.
class NoCancel {
 public:
  NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_); }
  NoCancel(const NoCancel&) = delete;
  NoCancel& operator=(const NoCancel&) = delete;
  ~NoCancel() {
    pthread_setcancelstate(state_, nullptr);
    errno = errno_;
  }

 private:
  int errno_ = errno;
  int state_ = 0;
};

}  // namespace softhca
